"""Erases payloads. Their salted hashes stay in the tree, so every proof still holds."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta

import sqlalchemy as sql
from pydantic_core import from_json

from skillcell.contract.audit import Filter
from skillcell.dispatcher.audit import index
from skillcell.dispatcher.audit.log import AuditLog
from skillcell.dispatcher.audit.tables import payloads


def _delete(log: AuditLog, tenant: str, numbers: Iterable[int]) -> int:
    with log.engine.begin() as connection:
        query = payloads.delete().where(payloads.c.tenant == tenant, payloads.c.seq.in_(list(numbers)))
        return connection.execute(query).rowcount


def erase(log: AuditLog, tenant: str, wanted: Filter, forget: Callable[[list[str]], None]) -> int:
    """`forget` is given the calls that have ended. A plan holds copies of its steps' data, so they go together."""
    among, count = range(log.newest(tenant)[0]), 0
    # From a step it goes up to its plan, but not down again to the other steps.
    waiting, seen = [(wanted, True)], set[tuple[Filter, bool]]()
    while waiting:
        one, downwards = waiting.pop()
        for page in index.find(log.engine, tenant, one, among):
            found = [from_json(leaf) for _, leaf in page]
            count += _delete(log, tenant, (seq for seq, _ in page))
            forget([event["call_id"] for event in found if event["type"].endswith(".finished")])
            plans = (event["call_id"] for event in found if "composite" in event or event["type"].startswith("plan."))
            related = {(Filter(plan_id=plan_id), True) for plan_id in plans if downwards}
            related |= {(Filter(call_id=event["plan_id"]), False) for event in found if "plan_id" in event}
            waiting += related - seen
            seen |= related
    log.wipe_deleted()
    return count


def expire(log: AuditLog, tenant: str, days: float) -> int:
    with log.engine.connect() as connection:
        oldest = connection.scalar(sql.select(sql.func.min(payloads.c.seq)).where(payloads.c.tenant == tenant))
    if oldest is None:
        return 0
    old = Filter(until=datetime.now(UTC) - timedelta(days=days))
    pages = index.find(log.engine, tenant, old, range(oldest, log.newest(tenant)[0]))
    return sum(_delete(log, tenant, (seq for seq, _ in page)) for page in pages)
