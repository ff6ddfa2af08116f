"""Which processes serve a way, and what they and the machine use."""

import json
import os
from contextlib import suppress
from pathlib import Path

import psutil

from skillcell.limits import MB
from skillcell.local.services import HOME_LABEL


def busy_s():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.irq + times.softirq


def children(pid="self"):
    """psutil would scan every process, which takes longer than one of bubblewrap's lives."""
    found = set()
    with suppress(FileNotFoundError, ProcessLookupError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(FileNotFoundError, ProcessLookupError):
                found.update(map(int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split()))
    return found


def of_containers(listed):
    """Their shims, under which their processes run. A shim has its container's id among its arguments."""
    ids = {one["Id"] for one in listed}
    return {one.pid for one in psutil.process_iter(["cmdline"]) if ids.intersection(one.info["cmdline"] or ())}


def labelled(engine, label):
    return engine.api.containers(filters={"label": label})


def of_stack(stack, engine):
    """`engine` has Redis and the registry. The cells may be on another."""
    own = {one["pid"] for one in json.loads(stack.home.stack.read_text())["processes"]}
    return own | of_containers(stack.cells() + labelled(engine, f"{HOME_LABEL}={stack.home.path}"))


def _read(roots, reading):
    """Sums over these processes and all below them."""
    found, seen, total = list(roots), set(), 0
    while found:
        if (pid := found.pop()) not in seen:
            seen.add(pid)
            with suppress(psutil.NoSuchProcess):
                total += reading(psutil.Process(pid))
            found += children(pid)
    return total


def pss_mb(roots):
    return _read(roots, lambda one: one.memory_full_info().pss) / MB


def rss_mb(roots):
    """Far cheaper to read than `pss_mb`, but it counts a shared page once for each process."""
    return _read(roots, lambda one: one.memory_info().rss) / MB


def cpu_s(roots):
    """With that of children that have ended."""
    return _read(roots, lambda one: sum(one.cpu_times()[:4]))
