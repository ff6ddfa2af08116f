"""What the appender counts beside the log, in the same transaction, so that the totals are the log's."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sql

from skillcell.core.events.types import Event
from skillcell.dispatcher.audit.index import BLOCK, is_denial
from skillcell.dispatcher.audit.tables import accesses, blocks, minutes, usage

# By the values of a table's key after the tenant: for some of its other columns, what to take into them.
Counts = dict[tuple[Any, ...], dict[str, list[int]]]


def is_call(event: Event) -> bool:
    """Whether it is the end of an agent's call."""
    return event["type"] == "call.finished" and "trial" not in event


def add(connection: sql.Connection, tenant: str, first_seq: int, events: Sequence[Event], times: Sequence[int]) -> None:
    spans: dict[int, list[int]] = defaultdict(list)
    releases: dict[tuple[str, ...], list[Event]] = defaultdict(list)
    timed: dict[int, list[Event]] = defaultdict(list)
    accessed: Counts = defaultdict(lambda: {"count": []})
    for seq, (event, time_ms) in enumerate(zip(events, times, strict=True), first_seq):
        spans[seq // BLOCK].append(time_ms)
        if is_call(event):
            releases[event["time"][:10], event["agent"], event["skill"], event["version"]].append(event)
        if is_call(event) or event["type"] == "call.refused":
            timed[time_ms // 60_000].append(event)
        for about in _accesses(event):
            accessed[event["time"][:10], json.dumps(about)]["count"].append(1)
    count(connection, blocks, tenant, {(n,): {"min_time_ms": ms, "max_time_ms": ms} for n, ms in spans.items()})
    count(connection, usage, tenant, {key: _of_calls(calls) | _cost(calls) for key, calls in releases.items()})
    count(connection, minutes, tenant, {(minute,): _of_minute(some) for minute, some in timed.items()})
    count(connection, accesses, tenant, accessed)


def _of_calls(calls: list[Event]) -> dict[str, list[int]]:
    latencies = [call["latency_ms"] for call in calls]
    errors = [call["outcome"] != "success" for call in calls]
    return {"calls": [len(calls)], "errors": [sum(errors)], "latency_ms": latencies, "max_latency_ms": [0, *latencies]}


def _cost(calls: list[Event]) -> dict[str, list[int]]:
    succeeded = [call["execution_time_ms"] for call in calls if call["outcome"] == "success"]
    return {"worker_ms": [call["worker_ms"] for call in calls], "success_ms": succeeded}


def _of_minute(events: list[Event]) -> dict[str, list[int]]:
    calls = list(filter(is_call, events))
    return _of_calls(calls) | {"refused": [len(events) - len(calls)]}


def _accesses(event: Event) -> Iterator[Sequence[str | None]]:
    if is_denial(event):
        who, rule = event.get("agent") or event.get("actor"), event.get("rule") or event.get("outcome")
        yield ["denied", who, event.get("skill"), rule or event["type"], event.get("host")]
    elif event["type"] == "skill.read":
        yield ["read", event["skill"], event["agent"]]
    elif event["type"] == "egress.allowed":
        yield ["network", event["skill"], event["host"]]
        yield from (["secrets", event["skill"], name] for name in event.get("secrets", ()))


def count(connection: sql.Connection, table: sql.Table, tenant: str, counts: Counts) -> None:
    """The log's lock must be held, so that a row cannot change between its reading and its writing."""
    for key, more in counts.items():
        place = dict(zip(table.primary_key.columns.keys(), (tenant, *key), strict=True))
        old = connection.execute(table.select().filter_by(**place)).mappings().first()
        totals = {}
        for name, values in more.items():
            merge = max if name.startswith("max_") else min if name.startswith("min_") else sum
            totals[name] = merge([*values, old[name]] if old else values)
        if old:
            connection.execute(table.update().filter_by(**place), totals)
        else:
            connection.execute(table.insert(), place | totals)
