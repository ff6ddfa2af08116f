"""What the sealer counts beside the log, in the same transaction, so that the totals are the log's."""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sql

from skillcell.audit.tables import traces, usage

Event = dict[str, Any]
# The values of a table's key after the tenant, and what to add to its other columns.
Count = tuple[tuple[Any, ...], dict[str, int]]


def add(connection: sql.Connection, tenant: str, first_seq: int, events: Sequence[Event]) -> None:
    numbered = enumerate(events, first_seq)
    if traced := [{"tenant": tenant, "trace_id": e["trace_id"], "seq": seq} for seq, e in numbered if "trace_id" in e]:
        connection.execute(traces.insert(), traced)
    calls = [event for event in events if event.get("type") == "call.finished" and "trial" not in event]
    _count(connection, usage, tenant, map(_use, calls))


def _use(event: Event) -> Count:
    failed = event["outcome"] != "success"
    return (event["time"][:10], event["agent"], event["skill"], event["version"]), {
        "calls": 1,
        "errors": failed,
        "latency_ms": event["latency_ms"],
        "max_latency_ms": event["latency_ms"],
        "worker_ms": event["worker_ms"],
        "success_ms": 0 if failed else event["execution_time_ms"],
    }


def _count(connection: sql.Connection, table: sql.Table, tenant: str, counts: Iterable[Count]) -> None:
    """The log's lock is held, so a row cannot change between its reading and its writing."""
    rows: dict[tuple[Any, ...], list[dict[str, int]]] = {}
    for key, more in counts:
        rows.setdefault((tenant, *key), []).append(more)
    for key, parts in rows.items():
        place = dict(zip(table.primary_key.columns.keys(), key, strict=True))
        old = connection.execute(table.select().filter_by(**place)).mappings().first()
        added: list[Any] = [*parts, old] if old else parts
        columns = {name: [int(one[name]) for one in added] for name in parts[0]}
        totals = {name: max(values) if name.startswith("max_") else sum(values) for name, values in columns.items()}
        connection.execute(
            table.update().filter_by(**place).values(totals) if old else table.insert().values(place | totals)
        )
