"""What one warm call costs each part: CPU time, Redis's memory and the audit log's disk."""

import sqlite3
import statistics
from contextlib import closing
from pathlib import Path

import psutil
from docker.errors import NotFound

from benchmarks.calls import ARGS, LIGHT, SHAPE, right
from benchmarks.measure import http_caller, print_table, throughput

ROUNDS, CALLS, CALLERS = 7, 400, 8


def _cpu_s(processes):
    return sum(sum(one.cpu_times()[:2]) for one in processes)


def _reading(stack, tenant, cells):
    """Counters that only grow, after every event is in the log."""
    tenant.events(call_id="0")
    api, own = stack.engine.api, {role: map(psutil.Process, stack.pids(role)) for role in ("dispatcher", "worker")}
    shims = [psutil.Process(api.inspect_container(cell)["State"]["Pid"]).parent() for cell in cells]
    daemon = psutil.Process(int(Path("/var/run/docker.pid").read_text()))
    info = stack.redis.info()
    seconds = {
        **{role: _cpu_s(processes) for role, processes in own.items()},
        "Redis": info["used_cpu_user"] + info["used_cpu_sys"],
        "engine's shims": _cpu_s(shims),
        # This counts whatever else the machine's engine does meanwhile.
        "engine's daemon": _cpu_s([daemon]),
    }
    used = [api.stats(cell, stream=False, one_shot=True)["cpu_stats"]["cpu_usage"]["total_usage"] for cell in cells]
    with closing(sqlite3.connect(stack.home.dispatcher / "audit.db")) as audit:
        ((audit_bytes,),) = audit.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    return {
        **{f"{part}, CPU ms": value * 1000 for part, value in seconds.items()},
        "cells, CPU ms": sum(used) / 1e6,
        "Redis, bytes kept": info["used_memory"],
        "audit log, bytes": audit_bytes,
    }


def run(stack):
    tenant = stack.tenant("cost")
    tenant.publish("light", LIGHT, **SHAPE)

    def calls():
        throughput(lambda: http_caller(tenant.client(), "light", ARGS, right), CALLS, CALLERS)

    def cells():
        return {one["Id"] for one in stack.cells()}

    calls()
    rounds = []
    for _ in range(10 * ROUNDS):
        warm = cells()
        # A round in which a cell came or went is left out: its counter would be missing.
        try:
            before = _reading(stack, tenant, warm)
            calls()
            after = _reading(stack, tenant, warm)
        except (NotFound, KeyError, psutil.NoSuchProcess):
            continue
        if cells() == warm:
            rounds.append({name: (after[name] - before[name]) / CALLS for name in after})
        if len(rounds) == ROUNDS:
            break
    assert len(rounds) == ROUNDS, "the cells never stayed the same"
    columns = {name: [one[name] for one in rounds] for name in rounds[0]}
    rows = [
        (name, *(f"{pick(values):.{2 if 'CPU' in name else 0}f}" for pick in (statistics.median, min, max)))
        for name, values in columns.items()
    ]
    print_table(("for each call", "median", "least", "most"), rows)
