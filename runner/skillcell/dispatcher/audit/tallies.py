"""Running totals beside the log, from which usage reports, access reviews and the console's plots are read.

They are updated in the transaction that appends the events, so they always agree with the log.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sql

from skillcell.core.events.types import Event
from skillcell.dispatcher.audit.index import BLOCK, is_denial
from skillcell.dispatcher.audit.tables import accesses, blocks, minutes, usage

# What a batch of events adds to one row, by column.
Figures = dict[str, int]


def is_call(event: Event) -> bool:
    """Whether the event is the end of an agent's call. A publisher's trial of a candidate is not."""
    return event["type"] == "call.finished" and "trial" not in event


def occurrences(event: Event) -> int:
    """One event may stand for many refusals."""
    return event.get("count", 1)


def add(connection: sql.Connection, tenant: str, first_seq: int, events: Sequence[Event], times: Sequence[int]) -> None:
    """Count events that are being appended. `times` has each one's time in milliseconds."""
    merge(connection, blocks, tenant, _by_block(first_seq, times))
    merge(connection, usage, tenant, _by_day_and_release(events))
    merge(connection, minutes, tenant, _by_minute(events, times))
    merge(connection, accesses, tenant, _by_day_and_access(events))


def merge(connection: sql.Connection, table: sql.Table, tenant: str, rows: Mapping[Any, Figures]) -> None:
    """Merge figures into a table's rows. Each key of `rows` is a tuple: the row's primary key without the tenant.

    A column named `max_…` or `min_…` keeps the extreme, and any other the sum. The caller holds the log's lock, so no
    row changes between being read and being written.
    """
    for key, figures in rows.items():
        primary_key = dict(zip(table.primary_key.columns.keys(), (tenant, *key), strict=True))
        stored = connection.execute(table.select().filter_by(**primary_key)).mappings().first()
        if stored is None:
            connection.execute(table.insert(), primary_key | figures)
        else:
            totals = {column: _combine(column, stored[column], figure) for column, figure in figures.items()}
            connection.execute(table.update().filter_by(**primary_key), totals)


def _combine(column: str, stored: int, new: int) -> int:
    if column.startswith("max_"):
        return max(stored, new)
    if column.startswith("min_"):
        return min(stored, new)
    return stored + new


def _day(event: Event) -> str:
    return event["time"][: len("YYYY-MM-DD")]


def _by_block(first_seq: int, times: Sequence[int]) -> dict[tuple[int], Figures]:
    grouped: dict[int, list[int]] = defaultdict(list)
    for seq, time_ms in enumerate(times, first_seq):
        grouped[seq // BLOCK].append(time_ms)
    return {(block,): {"min_time_ms": min(ms), "max_time_ms": max(ms)} for block, ms in grouped.items()}


def _by_day_and_release(events: Sequence[Event]) -> dict[tuple[str, ...], Figures]:
    grouped: dict[tuple[str, ...], list[Event]] = defaultdict(list)
    for call in filter(is_call, events):
        grouped[_day(call), call["agent"], call["skill"], call["version"]].append(call)
    return {key: _call_figures(calls) | _cost_figures(calls) for key, calls in grouped.items()}


def _by_minute(events: Sequence[Event], times: Sequence[int]) -> dict[tuple[int], Figures]:
    grouped: dict[int, list[Event]] = defaultdict(list)
    for event, time_ms in zip(events, times, strict=True):
        if is_call(event) or event["type"] == "call.refused":
            grouped[time_ms // 60_000].append(event)
    rows = {}
    for minute, calls_and_refusals in grouped.items():
        calls = list(filter(is_call, calls_and_refusals))
        refused = sum(occurrences(event) for event in calls_and_refusals if not is_call(event))
        rows[(minute,)] = _call_figures(calls) | {"refused": refused}
    return rows


def _by_day_and_access(events: Sequence[Event]) -> dict[tuple[str, str], Figures]:
    counts = Counter[tuple[str, str]]()
    for event in events:
        for about in _accesses_in(event):
            counts[_day(event), json.dumps(about)] += occurrences(event)
    return {key: {"count": count} for key, count in counts.items()}


def _call_figures(calls: list[Event]) -> Figures:
    latencies = [call["latency_ms"] for call in calls]
    return {
        "calls": len(calls),
        "errors": sum(1 for call in calls if call["outcome"] != "success"),
        "latency_ms": sum(latencies),
        "max_latency_ms": max(latencies, default=0),
    }


def _cost_figures(calls: list[Event]) -> Figures:
    return {
        "worker_ms": sum(call["worker_ms"] for call in calls),
        "success_ms": sum(call["execution_time_ms"] for call in calls if call["outcome"] == "success"),
    }


def _accesses_in(event: Event) -> Iterator[list[str | None]]:
    """What an access review counts. Each list is stored as the `about` of a row, and `review.py` reads it back."""
    if is_denial(event):
        who = event.get("agent") or event.get("actor")
        rule = event.get("rule") or event.get("outcome") or event["type"]
        yield ["denied", who, event.get("skill"), rule, event.get("host")]
    elif event["type"] == "skill.read":
        yield ["read", event["skill"], event["agent"]]
    elif event["type"] == "egress.allowed":
        yield ["network", event["skill"], event["host"]]
        for secret in event.get("secrets", ()):
            yield ["secrets", event["skill"], secret]
