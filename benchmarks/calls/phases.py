"""How a way to call a skill is timed and loaded."""

import os
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from benchmarks.calls import usage
from benchmarks.measure import Timing, once

SCALE = float(os.environ.get("BENCH_SCALE") or 1)
CORES = os.cpu_count()

_LATENCY_S, _FEWEST_CALLS = 1, 5
_TRIAL_S = 1
_SAMPLING_S = 0.25


def scaled(count, least=1):
    return max(least, round(count * SCALE))


@dataclass(frozen=True)
class Way:
    name: str
    isolation: str
    # Gives a context manager for one more caller, which yields a function that makes a call and checks it.
    caller: Callable
    # The numbers of callers to try.
    levels: tuple = (CORES, 2 * CORES)
    # The processes that serve it, besides those that its callers start.
    serving: Callable = set
    # Under load, returns once the way is in its steady state.
    settle: Callable = lambda: None
    # Times first calls, if they differ from later ones.
    cold: Callable | None = None


@dataclass(frozen=True)
class Load:
    callers: int
    rate: float
    cpu_ms: float
    memory_mb: float


def _for(seconds, fewest, read):
    readings, end = [], time.monotonic() + seconds
    while time.monotonic() < end or len(readings) < fewest:
        readings.append(read())
    return readings


def back_to_back(way):
    with way.caller() as call:
        call()
        return Timing.of(_for(_LATENCY_S * SCALE, scaled(_FEWEST_CALLS, 2), lambda: once(call)))


def in_turns(ways, rounds, block=1, pause_s=0):
    """Each makes `block` calls a round, so that all meet the same machine."""
    with ExitStack() as opened:
        calls = [opened.enter_context(way.caller()) for way in ways]
        times = [[] for _ in ways]
        for call in calls:
            call()
        for _ in range(rounds):
            for call, own in zip(calls, times, strict=True):
                own += [once(call) for _ in range(block)]
                time.sleep(pause_s)
    return [Timing.of(own) for own in times]


def _load(way, callers, seconds):
    others, spans, stop, warm = usage.children(), [], threading.Event(), threading.Semaphore(0)

    def keep_calling(call):
        try:
            call()
        finally:
            warm.release()
        while not stop.is_set():
            began = time.perf_counter()
            call()
            spans.append((began, time.perf_counter()))

    with ExitStack() as opened:
        calls = [opened.enter_context(way.caller()) for _ in range(callers)]
        pool = opened.enter_context(ThreadPoolExecutor(callers))
        opened.callback(stop.set)
        running = [pool.submit(keep_calling, call) for call in calls]
        for _ in calls:
            warm.acquire()
        way.settle()
        start, busy = time.perf_counter(), usage.busy_s()
        time.sleep(seconds)
        end, busy = time.perf_counter(), usage.busy_s() - busy
        # Only now, because reading PSS takes CPU and stalls the process that is read.
        memory = statistics.median(
            _for(_SAMPLING_S, 1, lambda: usage.pss_mb(way.serving() | usage.children() - others))
        )
    for one in running:
        one.result()
    # A call across an edge of the window counts in part, or a slow way's figure would depend on where the edges fell.
    count = sum(max(0, min(ended, end) - max(began, start)) / (ended - began) for began, ended in spans)
    return Load(callers, count / (end - start), busy * 1000 / count, memory)


def sustained(way, seconds=None):
    """The best of short trials. With `seconds`, its number of callers is then run for that long."""
    if seconds and len(way.levels) == 1:
        return _load(way, way.levels[0], seconds * SCALE)
    best = max((_load(way, callers, _TRIAL_S * SCALE) for callers in way.levels), key=lambda load: load.rate)
    return _load(way, best.callers, seconds * SCALE) if seconds else best


def sustained_in_turns(ways, seconds, rounds):
    """The median round of each, so that a machine whose speed drifts favours neither."""
    callers = [sustained(way).callers for way in ways]
    loads = [[_load(way, n, seconds * SCALE) for way, n in zip(ways, callers, strict=True)] for _ in range(rounds)]
    return [sorted(own, key=lambda load: load.rate)[rounds // 2] for own in zip(*loads, strict=True)]
