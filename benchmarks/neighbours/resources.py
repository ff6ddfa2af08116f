"""What the stack uses of the machine."""

import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import Event, Thread

import redis

from benchmarks.calls import usage
from skillcell.limits import MB

_SAMPLE_EVERY_S = 0.05
_IDLE_CORES = 0.15


@dataclass
class Memory:
    redis_mb: float = 0.0
    dispatcher_mb: float = 0.0


def _redis_mb(stack):
    return stack.redis.info("memory")["used_memory"] / MB


def _dispatcher_mb(stack):
    return usage.rss_mb(stack.pids("dispatcher"))


def memory(stack):
    return Memory(_redis_mb(stack), _dispatcher_mb(stack))


@contextmanager
def peak_memory(stack):
    """Each is sampled by a thread of its own, since a busy Redis answers late."""
    peak, done = Memory(), Event()

    def watch(name, read):
        while not done.wait(_SAMPLE_EVERY_S):
            with suppress(redis.RedisError):
                setattr(peak, name, max(getattr(peak, name), read(stack)))

    threads = [Thread(target=watch, args=one) for one in (("redis_mb", _redis_mb), ("dispatcher_mb", _dispatcher_mb))]
    for thread in threads:
        thread.start()
    try:
        yield peak
    finally:
        done.set()
        for thread in threads:
            thread.join()


def disk_mb(stack):
    return sum(_size(path) for path in stack.home.path.rglob("*")) / MB


def _size(path):
    try:
        return path.stat().st_size
    except OSError:
        return 0


def becomes_idle(stack, seconds):
    """Whether the dispatcher and the worker stop working within that time."""
    pids, end = stack.pids("dispatcher") + stack.pids("worker"), time.monotonic() + seconds
    while time.monotonic() < end:
        before = usage.cpu_s(pids)
        time.sleep(0.3)
        if usage.cpu_s(pids) - before < 0.3 * _IDLE_CORES:
            return True
    return False
