"""The verdict on each row, and the table."""

from collections import Counter
from dataclasses import dataclass

from benchmarks.measure import print_table
from benchmarks.neighbours.quiet import PROBES, Experience
from benchmarks.neighbours.resources import Memory

LONGEST_MS = 500
P99_RATIO = 10
COLD_RATIO = 3
_HEADER = (
    "row",
    *(f"{probe} p99, ms" for probe in PROBES),
    "longest, ms",
    "fewest samples",
    "cold call, ms",
    "warm cell",
    "Redis peak, MB",
    "dispatcher peak, MB",
    "the greedy got",
    "verdict",
)


@dataclass
class Result:
    name: str
    quiet: Experience
    peak: Memory
    greedy: str = ""

    @property
    def longest_ms(self):
        return max(max(samples.times_ms) for samples in self.quiet.probes.values())


def counted(outcomes):
    return ", ".join(f"{outcome} ({count:,})" for outcome, count in outcomes.most_common() if count)


def faults(result, rest):
    quiet, found = result.quiet, []
    if misses := sum((samples.misses for samples in (*quiet.probes.values(), quiet.cold)), Counter()):
        found.append(counted(misses))
    if result.longest_ms > LONGEST_MS:
        found.append("longest")
    found += [name for name in PROBES if quiet.probes[name].p99_ms > P99_RATIO * rest.quiet.probes[name].p99_ms]
    if quiet.cold.median_ms >= COLD_RATIO * rest.quiet.cold.median_ms:
        found.append("cold call")
    return found


def verdict(result, rest):
    found = faults(result, rest)
    return f"FAIL: {', '.join(found)}" if found else "pass"


def _beside(time_ms, rest_ms):
    return f"{time_ms:.1f} ({time_ms / rest_ms:.1f}x)"


def _cells(result, rest):
    quiet = result.quiet
    return (
        result.name,
        *(_beside(quiet.probes[name].p99_ms, rest.quiet.probes[name].p99_ms) for name in PROBES),
        result.longest_ms,
        min(len(samples.times_ms) for samples in quiet.probes.values()),
        _beside(quiet.cold.median_ms, rest.quiet.cold.median_ms),
        {True: "kept", False: "lost", None: "no answer"}[quiet.kept_cell],
        result.peak.redis_mb,
        result.peak.dispatcher_mb,
        result.greedy,
        verdict(result, rest),
    )


def print_results(results, rest):
    print_table(_HEADER, [_cells(result, rest) for result in (rest, *results)])
    print(
        f"\nA row passes if the quiet tenant is never refused, none of its warm requests takes over {LONGEST_MS} ms, "
        f"each p99 is within {P99_RATIO} times that at rest, and its cold call is under {COLD_RATIO} times one at rest."
    )
