"""The same skills through Skillcell over HTTP, bubblewrap and `docker run`."""

import os

from benchmarks import peers
from benchmarks.measure import http_caller, latency, once, print_table, throughput

LIGHT = "def run(args):\n    return {'sum': args['a'] + args['b']}\n"
HEAVY = """
import pandas as pd

def run(args):
    return {"sum": int(pd.Series([args["a"], args["b"]]).sum())}
"""
SHAPE = {"parameters": {"a": "integer", "b": "integer"}, "returns": {"sum": "integer"}}
PANDAS = {"requirements.txt": "pandas>=2\n"}
ARGS = {"a": 2, "b": 3}


def right(data):
    return data == {"sum": 5}


def run(stack):
    tenant = stack.tenant("calls", agents={name: {"domains": ["orders"]} for name in ("bot", "cold")})
    refs = {
        "light": tenant.publish("light", LIGHT, **SHAPE),
        "pandas": tenant.publish("pandas", HEAVY, PANDAS, **SHAPE),
        "pandas-preloaded": tenant.publish("pandas-preloaded", HEAVY, PANDAS, preload=["pandas"], **SHAPE),
    }
    rows = {}
    for skill, count, sustained in (("light", 2000, 6000), ("pandas", 12, 16), ("pandas-preloaded", 300, 600)):

        def make(skill=skill, agent="bot"):
            return http_caller(tenant.client(agent), skill, ARGS, right)

        make()()
        # Another agent has no cell yet, but the engine has the image.
        cold = once(make(agent="cold"))
        # Latency first, while there is one cell: more would import ahead of their calls.
        timing = latency(make(), count)
        throughput(make, sustained // 2, 8)
        rows[skill, "Skillcell"] = cold, timing, throughput(make, sustained, 8)

    for skill, count in (("light", 200), ("pandas", 8)):
        image = peers.image_of(stack, refs[skill])
        root = peers.unpack(stack, image, stack.home.path / f"root-{skill}")
        for way, call, times in (
            ("bubblewrap", peers.bubblewrap(root, ARGS, right), count),
            ("docker run", peers.docker_run(image, ARGS, right), 8),
        ):
            call()
            best = max(throughput(lambda call=call: call, times, n * os.cpu_count()) for n in (1, 2))
            rows[skill, way] = "", latency(call, times), best

    print_table(
        ("skill", "way", "cold ms", "median ms", "p99 ms", "calls/s"),
        [(*key, cold, timing.median_ms, timing.p99_ms, rate) for key, (cold, timing, rate) in sorted(rows.items())],
    )
    (_, ours, our_rate), (_, theirs, their_rate) = rows["light", "Skillcell"], rows["light", "bubblewrap"]
    heavy = rows["pandas", "bubblewrap"][1].median_ms / rows["pandas-preloaded", "Skillcell"][1].median_ms
    print(f"\nLight: {ours.median_ms / theirs.median_ms:.2f} of bubblewrap's median, ", end="")
    print(f"{our_rate / their_rate:.1f} times its throughput. Preloaded pandas: {heavy:.0f} times faster.")
