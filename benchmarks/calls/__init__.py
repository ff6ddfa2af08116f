"""The same skills through Skillcell and its peers in one table, and Skillcell's targets in another.

`BENCH_ONLY=light,script` chooses workloads. `BENCH_SCALE=0.1` shrinks every count and phase.

Every call's result is checked. Peers run the files and the Python of the skill's own image, except RQ, which has no
sandbox and runs the skill's source in this Python. A workload's cells are destroyed before the next one starts.

Cold      A first call with the image present: by an agent that has no cell yet, or with the start of the peer's
          container. For the light call over HTTP it is the median of seven.
Latency   One caller, back to back. The light call over HTTP and under bubblewrap alternate in blocks. The SDK and MCP
          take turns with HTTP call by call, with a pause. Of fewer than 100 calls, p99 is the slowest.
Calls/s   Callers that never pause, counted after a warm-up. They are threads of this process. A peer gets the
          better of one and two callers a core. Skillcell has four a core over HTTP, or two where the caller or a
          cell's start is costly. The light call over HTTP and under bubblewrap take turns for five rounds of 3 s,
          and the median round counts.
CPU       The whole machine's busy time while calls were counted: caller, services, engine and kernel. So the machine
          must be otherwise idle.
Memory    The median of samples of the summed PSS of the processes that serve a way, taken under the same load
          just after the counting. That is the processes that it starts, its containers with their shims, and for
          Skillcell the whole stack, for RQ Redis. This process and the engine's own daemons are left out.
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
