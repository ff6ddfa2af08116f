"""Reads what tenants, agents, skills and releases have used, from the totals that `tallies.py` keeps."""

import math
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any, cast

import sqlalchemy as sql

from skillcell.contract.paging import PageRequest, SortKey
from skillcell.contract.usage import IdleSkills, Overview, OverviewPoint, UsageGroup, UsageReport, UsageRow
from skillcell.core.catalog.state import Catalog
from skillcell.core.queue.stats import QueueStats
from skillcell.dispatcher.audit.appender import Appender
from skillcell.dispatcher.audit.log import AuditLog
from skillcell.dispatcher.audit.tables import minutes, usage

# The fields of a `UsageRow` that follow those that it is grouped by.
FIGURES = ("calls", "errors", "mean_latency_ms", "max_latency_ms", "worker_seconds")
_RECENT = timedelta(days=30)
_OVERVIEW_POINTS = 120
_WHOLE_LIST = PageRequest()


class UsageReporter:
    """Makes the reports of usage that admins and auditors read."""

    def __init__(self, log: AuditLog, appender: Appender, catalog: Catalog, queue: QueueStats) -> None:
        self._engine = log.engine
        self._appender = appender
        self._catalog = catalog
        self._queue = queue

    def report(
        self,
        tenant: str | None,
        by: Sequence[UsageGroup],
        since: date | None = None,
        until: date | None = None,
        paging: PageRequest = _WHOLE_LIST,
    ) -> UsageReport:
        """Covers every tenant if `tenant` is None. The days `since` and `until` are both included."""
        self._appender.flush(tenant)
        groups = [usage.c[name] for name in by]
        totals = map(_total, ("calls", "errors", "latency_ms", "worker_ms"))
        query = sql.select(*groups, *totals, sql.func.max(usage.c.max_latency_ms).label("slowest"))
        query = query.where(usage.c.day.between(str(since or date.min), str(until or date.max)))
        if tenant:
            query = query.where(usage.c.tenant == tenant)

        def one_value_per_group(*values: str) -> SortKey:
            if len(values) != len(by):
                raise ValueError("the cursor is of a report with other groups")
            return values

        # The database compares as well as sorts, because its collation may differ from Python's.
        if after := paging.after(one_value_per_group):
            query = query.where(sql.tuple_(*groups) > sql.tuple_(*map(sql.literal, after)))
        if not paging.whole:
            query = query.limit(paging.size + 1)
        with self._engine.connect() as connection:
            rows = list(connection.execute(query.group_by(*groups).order_by(*groups)))
        page, cursor = paging.cut(rows, lambda row: tuple(row[: len(by)]))
        # Validation would put each row's fields in the model's order, and they must stay in the order of `by`.
        return UsageReport.model_construct(usage=[_usage_row(by, row) for row in page], next_cursor=cursor)

    def idle_skills(self, tenant: str, since: date | None, until: date | None, paging: PageRequest) -> IdleSkills:
        called = {row["skill"]: row for row in self.report(tenant, ["skill"], since, until).usage}
        idle = []
        for name, skill in sorted(self._catalog.skills.get(tenant, {}).items()):
            in_use = any(release.live or release.stage == "sandbox" for release in skill.newest_first())
            if in_use and (name not in called or called[name]["errors"] == called[name]["calls"]):
                idle.append(name)
        page, cursor = paging.select(idle, lambda name: (name,))
        return IdleSkills(
            never_called=[name for name in page if name not in called],
            always_failing=[called[name] for name in page if name in called],
            next_cursor=cursor,
        )

    def overview(self, tenant: str, span_minutes: int) -> Overview:
        """The last `span_minutes`, in steps of whole minutes. Steps are numbered from the epoch."""
        step_minutes = math.ceil(span_minutes / _OVERVIEW_POINTS)
        last_step = int(datetime.now(UTC).timestamp()) // 60 // step_minutes
        first_step = last_step - span_minutes // step_minutes + 1
        rows_by_step: dict[int, list[Any]] = {step: [] for step in range(first_step, last_step + 1)}
        query = minutes.select().where(minutes.c.tenant == tenant, minutes.c.minute >= first_step * step_minutes)
        with self._engine.connect() as connection:
            for row in connection.execute(query):
                # A service whose clock is ahead can have written a minute that is still to come here.
                if (step := row.minute // step_minutes) <= last_step:
                    rows_by_step[step].append(row)
        points = [_point(step * step_minutes, rows) for step, rows in rows_by_step.items()]
        depth = self._queue.depth(tenant)
        return Overview(step_s=step_minutes * 60, points=points, queued=depth.queued, running=depth.running)


def used(engine: sql.Engine, tenant: str) -> dict[str, tuple[int, float]]:
    """For each skill, the number of its recent successful calls and their mean time in ms. Search ranks by these."""
    recent = usage.c.day >= str(datetime.now(UTC).date() - _RECENT)
    query = sql.select(usage.c.skill, *map(_total, ("calls", "errors", "success_ms")))
    found = {}
    with engine.connect() as connection:
        rows = connection.execute(query.where(usage.c.tenant == tenant, recent).group_by(usage.c.skill))
        for skill, calls, errors, success_ms in rows:
            if (successes := calls - errors) > 0:
                found[skill] = successes, success_ms / successes
    return found


def _total(name: str) -> sql.Label[int]:
    # PostgreSQL sums integers into a decimal.
    return sql.cast(sql.func.sum(usage.c[name]), sql.BigInteger).label(name)


def _usage_row(by: Sequence[UsageGroup], row: Any) -> UsageRow:
    figures = UsageRow(
        calls=row.calls,
        errors=row.errors,
        mean_latency_ms=round(row.latency_ms / row.calls, 1),
        max_latency_ms=row.slowest,
        worker_seconds=row.worker_ms / 1000,
    )
    return cast(UsageRow, {**{name: getattr(row, name) for name in by}, **figures})


def _point(minute: int, rows: list[Any]) -> OverviewPoint:
    calls = sum(row.calls for row in rows)
    return OverviewPoint(
        time=datetime.fromtimestamp(minute * 60, UTC),
        calls=calls,
        errors=sum(row.errors for row in rows),
        refused=sum(row.refused for row in rows),
        mean_latency_ms=round(sum(row.latency_ms for row in rows) / calls, 1) if calls else None,
        max_latency_ms=max(row.max_latency_ms for row in rows) if calls else None,
        queued=max((row.max_queued for row in rows), default=0),
    )
