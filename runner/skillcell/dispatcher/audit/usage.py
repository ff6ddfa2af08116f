"""Reads what tenants, agents, skills and releases have used."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal

import sqlalchemy as sql

from skillcell.dispatcher.audit.tables import minutes, usage

Group = Literal["day", "tenant", "agent", "skill", "version"]
FIGURES = ("calls", "errors", "mean_latency_ms", "max_latency_ms", "worker_seconds")
_RECENT = timedelta(days=30)


def _total(name: str) -> sql.Label[int]:
    return sql.cast(sql.func.sum(usage.c[name]), sql.BigInteger).label(name)


def report(
    engine: sql.Engine, tenant: str | None, by: Sequence[Group], since: date | None = None, until: date | None = None
) -> list[dict[str, Any]]:
    """Of every tenant if none is given. Both days count."""
    keys = [usage.c[name] for name in by]
    totals = map(_total, ("calls", "errors", "latency_ms", "worker_ms"))
    query = sql.select(*keys, *totals, sql.func.max(usage.c.max_latency_ms).label("slowest"))
    query = query.where(usage.c.day.between(str(since or date.min), str(until or date.max)))
    query = query.where(usage.c.tenant == tenant) if tenant else query
    with engine.connect() as connection:
        rows = connection.execute(query.group_by(*keys).order_by(*keys)).all()
    return [
        dict(
            zip(
                (*by, *FIGURES),
                (
                    *row[: len(by)],
                    row.calls,
                    row.errors,
                    round(row.latency_ms / row.calls, 1),
                    row.slowest,
                    row.worker_ms / 1000,
                ),
                strict=True,
            )
        )
        for row in rows
    ]


def used(engine: sql.Engine, tenant: str) -> dict[str, tuple[int, float]]:
    """For each skill, its recent successful calls and their mean time in ms."""
    recent = usage.c.day >= str(datetime.now(UTC).date() - _RECENT)
    query = sql.select(usage.c.skill, *map(_total, ("calls", "errors", "success_ms")))
    with engine.connect() as connection:
        rows = connection.execute(query.where(usage.c.tenant == tenant, recent).group_by(usage.c.skill))
        return {name: (calls - errors, ms / (calls - errors)) for name, calls, errors, ms in rows if calls > errors}


def timeline(engine: sql.Engine, tenant: str, span: int) -> dict[str, Any]:
    """The last `span` minutes, in at most 120 points."""
    step = -(-span // 120)
    last = int(datetime.now(UTC).timestamp()) // 60 // step
    points: dict[int, list[Any]] = {at: [] for at in range(last - span // step + 1, last + 1)}
    query = minutes.select().where(minutes.c.tenant == tenant, minutes.c.minute >= min(points) * step)
    with engine.connect() as connection:
        for row in connection.execute(query):
            points.get(row.minute // step, []).append(row)
    return {"step_s": step * 60, "points": [_point(at * step, rows) for at, rows in points.items()]}


def _point(minute: int, rows: list[Any]) -> dict[str, Any]:
    calls = sum(row.calls for row in rows)
    return {
        "time": datetime.fromtimestamp(minute * 60, UTC),
        "calls": calls,
        "errors": sum(row.errors for row in rows),
        "refused": sum(row.refused for row in rows),
        "mean_latency_ms": round(sum(row.latency_ms for row in rows) / calls, 1) if calls else None,
        "max_latency_ms": max(row.max_latency_ms for row in rows) if calls else None,
        "queued": max((row.max_queued for row in rows), default=0),
    }
