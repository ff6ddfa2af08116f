"""What a run has found."""

import statistics
from dataclasses import dataclass

from benchmarks.calls.phases import Load, back_to_back, sustained
from benchmarks.measure import Timing, print_table

_HEADER = ("workload", "way", "isolation", "cold ms", "median ms", "p99 ms", "calls/s", "CPU ms a call", "memory MB")


@dataclass
class Row:
    isolation: str
    timing: Timing
    load: Load | None

    def cells(self, cold_ms):
        load = (self.load.rate, self.load.cpu_ms, self.load.memory_mb) if self.load else ("", "", "")
        return self.isolation, cold_ms, self.timing.median_ms, self.timing.p99_ms, *load


class Results:
    def __init__(self):
        # By workload and way.
        self.rows, self.cold_ms = {}, {}
        # What only a target needs.
        self.figures = {}
        self.left_out = []

    def measure(self, workload, way, timing=None, seconds=None):
        # Latency first, while there is one cell: more would import ahead of their calls.
        timing = timing or back_to_back(way)
        self.rows[workload, way.name] = Row(way.isolation, timing, sustained(way, seconds))

    def measure_cold(self, workload, way, count):
        """After the rows whose memory its cells would add to."""
        self.cold_ms[workload, way.name] = statistics.median(way.cold(count))

    def show(self):
        if self.rows:
            print_table(_HEADER, [(*key, *row.cells(self.cold_ms.get(key, ""))) for key, row in self.rows.items()])
        for reason in self.left_out:
            print(f"\nLeft out: {reason}")
