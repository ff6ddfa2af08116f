"""What Skillcell should reach, and whether this run did."""

import operator
from contextlib import suppress

from benchmarks.calls.capacity import CROWD
from benchmarks.measure import print_table

_HTTP, _BUBBLEWRAP = "Skillcell, HTTP", "bubblewrap"
_HOLDS = {"at most": operator.le, "under": operator.lt, "at least": operator.ge}


def _targets(results):
    rows, figures = results.rows, results.figures

    def median(way, workload="light"):
        return rows[workload, way].timing.median_ms

    def rate(way, workload="light"):
        return rows[workload, way].load.rate

    def added(interface):
        return lambda: median(f"Skillcell, {interface}") - figures["HTTP in turns"]

    return (
        (
            "Light call: median, as a share of bubblewrap's",
            "at most",
            0.25,
            lambda: median(_HTTP) / median(_BUBBLEWRAP),
        ),
        (
            "Light call: p99, as a share of bubblewrap's median",
            "under",
            1,
            lambda: rows["light", _HTTP].timing.p99_ms / median(_BUBBLEWRAP),
        ),
        ("Light call: times bubblewrap's throughput", "at least", 4, lambda: rate(_HTTP) / rate(_BUBBLEWRAP)),
        ("Light call: times as fast as stock RQ", "at least", 2, lambda: median("RQ's stock worker") / median(_HTTP)),
        ("The SDK adds, ms", "at most", 1, added("SDK")),
        ("The async SDK adds, ms", "at most", 1, added("async SDK")),
        ("MCP over HTTP adds, ms", "at most", 3, added("MCP over HTTP")),
        ("MCP over stdio adds, ms", "at most", 3, added("MCP over stdio")),
        ("`skillcell call` as a process, ms", "under", 300, lambda: median("Skillcell, CLI")),
        ("`skillcell --help` as a process, ms", "under", 300, lambda: figures["help"]),
        (
            "Preloaded pandas: times as fast as bubblewrap",
            "at least",
            30,
            lambda: median(_BUBBLEWRAP, "pandas") / median(f"{_HTTP}, with `preload`", "pandas"),
        ),
        (
            "Script: times as fast as bubblewrap",
            "at least",
            2,
            lambda: median(_BUBBLEWRAP, "script") / median(_HTTP, "script"),
        ),
        (
            "Cold call, as a share of `docker run`",
            "at most",
            1,
            lambda: results.cold_ms["light", _HTTP] / median("`docker run`"),
        ),
        (
            "Skewed mix, as a share of one skill's throughput",
            "at least",
            0.5,
            lambda: rate(_HTTP, "50 skills, skewed") / rate(_HTTP, "1 of 50 skills"),
        ),
        ("Idle light cell, MB in its cgroup with page cache", "under", 15, lambda: figures["idle cell"]),
        ("Idle stack, % of a core", "under", 2, lambda: figures["idle stack"]),
        (f"Errors among {CROWD:,} callers waiting at once", "at most", 0, lambda: figures["crowd"]),
    )


def show(results):
    rows = []
    for target, relation, bound, figure in _targets(results):
        # Its workload was not run.
        with suppress(KeyError):
            found = figure()
            verdict = "met" if _HOLDS[relation](found, bound) else "MISSED"
            rows.append((target, f"{found:.{2 if found < 100 and found % 1 else 0}f}", f"{relation} {bound}", verdict))
    if rows:
        print_table(("target", "measured", "bound", "verdict"), rows)
