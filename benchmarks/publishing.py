"""`skillcell publish` as a whole process: collections, and one skill after a one-line change."""

import statistics

from benchmarks.calls import SHAPE
from benchmarks.measure import once, print_table


def _write(tenant, kind, name, line):
    notes = {f"references/{n}.md": f"{name} {n}\n" * 500 for n in range(4)}
    if kind == "function":
        code = f"def run(args):\n    return {{'sum': args['a'] + args['b'] + {line}}}\n"
        return tenant.write(name, code, notes, version=None, **SHAPE)
    scripts = {f"scripts/{n}.py": f"import argparse, json\nprint({line}, {n})\n" for n in range(3)}
    return tenant.write(name, None, notes | (scripts if kind == "script" else {"line.md": str(line)}), version=None)


def run(stack):
    def seconds(tenant, folder):
        return once(lambda: stack.cli("publish", folder, "--tenant", tenant.name)) / 1000

    rows = []
    mixes = {
        "like public collections": ["instructions"] * 56 + ["script"] * 42 + ["function"] * 2,
        "functions": ["function"] * 100,
    }
    for number, (title, kinds) in enumerate(mixes.items()):
        tenant = stack.tenant(f"collection-{number}")
        for index, kind in enumerate(kinds):
            _write(tenant, kind, f"skill-{index}", index)
        rows.append((f"100 skills, {title}", seconds(tenant, tenant.folder)))
    tenant = stack.tenant("republish")
    for kind in ("script", "function"):
        times = [seconds(tenant, _write(tenant, kind, kind, line)) for line in range(6)]
        rows.append((f"one {kind} after a one-line change", statistics.median(times[1:])))
    print_table(("publish", "s"), [(title, f"{value:.2f}") for title, value in rows])
