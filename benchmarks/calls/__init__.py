"""The same skills through Skillcell and its peers in one table, and Skillcell's targets in another.

docs/performance.md has the method. The machine must be otherwise idle.
"""

import os
import sys

from benchmarks.calls import targets
from benchmarks.calls.rows import Results
from benchmarks.calls.skills import ARGS, LIGHT, SHAPE, right
from benchmarks.calls.workloads import WORKLOADS
from benchmarks.measure import once

__all__ = ["ARGS", "LIGHT", "SHAPE", "right", "run"]


def run(stack):
    chosen = set(filter(None, os.environ.get("BENCH_ONLY", "").split(","))) or set(WORKLOADS)
    if unknown := chosen - set(WORKLOADS):
        sys.exit(f"BENCH_ONLY has {', '.join(sorted(unknown))}. The workloads are {', '.join(WORKLOADS)}.")
    results = Results()
    # A failure late in the run should not cost the rows before it.
    try:
        for name, workload in WORKLOADS.items():
            if name in chosen:
                took_ms = once(lambda workload=workload: workload(stack, results))
                print(f"{name} took {took_ms / 1000:.0f} s", file=sys.stderr)
    finally:
        results.show()
        targets.show(results)
