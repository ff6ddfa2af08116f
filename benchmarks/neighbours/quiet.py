"""The quiet tenant: what it asks for, and how long that takes."""

import random
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field

from benchmarks.measure import Timing
from benchmarks.neighbours import wire

PROBES = ("listing", "warm call", "fetch")
_PAUSE_S = 0.02
_GIVE_UP_S = 3
_COLD_CALLS = 3
_COLD_GIVE_UP_S = 5
# The moment at which a cell's first process started tells cells apart.
_CODE = """
def run(args, ctx):
    with open("/proc/1/stat") as stat:
        return {"double": args["n"] * 2, "cell": stat.read().split()[21]}
"""
_PARAMETERS = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@dataclass
class Samples:
    """The times of one kind of request. A miss was refused or given up on, and its time counts too."""

    times_ms: list = field(default_factory=list)
    misses: Counter = field(default_factory=Counter)

    @property
    def p99_ms(self):
        return Timing.of(self.times_ms).p99_ms

    @property
    def median_ms(self):
        return statistics.median(self.times_ms)

    def take(self, connection, request):
        start = time.perf_counter()
        try:
            answer = connection.ask(request)
            outcome = "gave up" if answer.status == 202 else answer.outcome
        except TimeoutError:
            outcome = "gave up"
        except wire.BROKEN:
            outcome = "disconnected"
        self.times_ms.append((time.perf_counter() - start) * 1000)
        if outcome != wire.ACCEPTED:
            self.misses[outcome] += 1


@dataclass
class Experience:
    """What the quiet tenant got during one row."""

    probes: dict
    cold: Samples
    # None if no call was answered, so that nobody can tell.
    kept_cell: bool | None


class Quiet:
    """An agent with a warm cell and a finished call, and some more agents that have no cell yet."""

    def __init__(self, account):
        account.publish("double", _CODE, parameters=_PARAMETERS)
        self._url, token = account.url, account.new_agent()
        self._call = wire.call(token, "double", {"n": "2"}, _GIVE_UP_S)
        self._cold_calls = [wire.call(account.new_agent(), "double", {"n": 2}) for _ in range(_COLD_CALLS)]
        first = account.ask(wire.call(token, "double", {"n": "2"}))
        assert first["data"]["double"] == 4, first
        assert first["warnings"], "the argument was not repaired"
        self._cell = first["data"]["cell"]
        listing = wire.request("GET", "/v1/skills", token)
        fetch = wire.request("GET", f"/v1/calls/{first['call_id']}", token)
        self._requests = (listing, self._call, fetch)
        for request in self._requests * 5:
            account.ask(request)

    def measure(self, seconds):
        """The cold calls come last, so that the tenant's own cell starts do not slow its other requests."""
        end = time.monotonic() + seconds
        with ThreadPoolExecutor(len(PROBES)) as pool:
            samples = list(pool.map(lambda request: self._probe(request, end), self._requests))
        kept_cell = self._kept_cell()
        return Experience(dict(zip(PROBES, samples, strict=True)), self._cold(), kept_cell)

    def _probe(self, request, end):
        samples = Samples()
        with closing(wire.Connection(self._url, _GIVE_UP_S)) as connection:
            while time.monotonic() < end:
                samples.take(connection, request)
                # Uneven pauses keep the three probes from falling into step.
                time.sleep(_PAUSE_S * random.uniform(0.5, 1.5))
        return samples

    def _kept_cell(self):
        try:
            data = wire.ask_once(self._url, self._call, _GIVE_UP_S).json().get("data")
        except wire.BROKEN:
            return None
        return data["cell"] == self._cell if data else None

    def _cold(self):
        samples = Samples()
        with closing(wire.Connection(self._url, _COLD_GIVE_UP_S)) as connection:
            for request in self._cold_calls:
                samples.take(connection, request)
                if samples.misses:
                    break
        return samples
