"""Reads what tenants, agents, skills and releases have used."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal

import sqlalchemy as sql

from skillcell.audit.tables import usage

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
