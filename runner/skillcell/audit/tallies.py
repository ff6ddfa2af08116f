"""What the sealer notes beside the log, so that a call itself does no work for search."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql

from skillcell.audit.tables import traces, usage


def add(connection: sql.Connection, tenant: str, first_seq: int, events: Sequence[dict[str, Any]]) -> None:
    """Within the transaction that appends `events`, which holds the log's lock."""
    traced: list[dict[str, Any]] = []
    times: dict[str, list[int]] = defaultdict(list)
    for seq, event in enumerate(events, first_seq):
        if "trace_id" in event:
            traced.append({"tenant": tenant, "trace_id": event["trace_id"], "seq": seq})
        if (event.get("type"), event.get("outcome")) == ("call.finished", "success") and "trial" not in event:
            times[event["skill"]].append(int(event.get("execution_time_ms", 0)))
    if traced:
        connection.execute(traces.insert(), traced)
    for skill, each in times.items():
        more = {"successes": usage.c.successes + len(each), "total_ms": usage.c.total_ms + sum(each)}
        update = usage.update().where(usage.c.tenant == tenant, usage.c.skill == skill).values(more)
        if not connection.execute(update).rowcount:
            row = {"tenant": tenant, "skill": skill, "successes": len(each), "total_ms": sum(each)}
            connection.execute(usage.insert(), row)


def used(engine: sql.Engine, tenant: str) -> dict[str, tuple[int, float]]:
    """For each skill, its successful calls and their mean time in ms."""
    with engine.connect() as connection:
        rows = connection.execute(usage.select().where(usage.c.tenant == tenant))
        return {row.skill: (row.successes, row.total_ms / row.successes) for row in rows}
