"""Erases payloads. Their salted hashes stay in the tree, so every proof still holds."""

import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sql
from pydantic_core import from_json

from skillcell import limits
from skillcell.contract.audit import Filter
from skillcell.core.events.types import Event
from skillcell.dispatcher.audit import index
from skillcell.dispatcher.audit.log import AuditLog
from skillcell.dispatcher.audit.tables import payloads

# The longest that a writer sleeps between two tries for SQLite's lock.
_LONGEST_PAUSE_S = 0.1


class _Search(NamedTuple):
    """Entries whose payloads are to be erased."""

    filter: Filter
    # Whether a plan among them takes its steps with it.
    includes_steps: bool


def erase(log: AuditLog, tenant: str, wanted: Filter, forget: Callable[[list[str]], None]) -> int:
    """Erase the payloads of the entries that match `wanted`, and of their copies. Returns how many there were.

    `forget` is given the ids of the finished calls among them, so that it can delete their results from Redis.
    """
    whole_log = range(log.newest(tenant)[0])
    erased = 0
    to_do = [_Search(wanted, includes_steps=True)]
    seen: set[_Search] = set()
    while to_do:
        search = to_do.pop()
        for page in index.find(log.engine, tenant, search.filter, whole_log):
            events: list[Event] = [from_json(leaf) for _, leaf in page]
            erased += _delete_payloads(log, tenant, page)
            forget([event["call_id"] for event in events if event["type"].endswith(".finished")])
            further = set(_searches_for_copies(events, search.includes_steps)) - seen
            to_do += further
            seen |= further
    log.wipe_deleted()
    return erased


def _searches_for_copies(events: list[Event], includes_steps: bool) -> Iterator[_Search]:
    """A plan's payloads hold copies of its steps' data, so erasing either must erase the other.

    Erasing one step erases its plan's payloads, but not those of the plan's other steps.
    """
    for event in events:
        is_plan = "composite" in event or event["type"].startswith("plan.")
        if is_plan and includes_steps:
            yield _Search(Filter(plan_id=event["call_id"]), includes_steps=True)
        if "plan_id" in event:
            yield _Search(Filter(call_id=event["plan_id"]), includes_steps=False)


def expire(log: AuditLog, tenant: str, days: float) -> int:
    """Erase the payloads that are older than `days`. Returns how many there were."""
    with log.engine.connect() as connection:
        oldest = connection.scalar(sql.select(sql.func.min(payloads.c.seq)).where(payloads.c.tenant == tenant))
    if oldest is None:
        return 0
    too_old = Filter(until=datetime.now(UTC) - timedelta(days=days))
    pages = index.find(log.engine, tenant, too_old, range(oldest, log.newest(tenant)[0]))
    return sum(_delete_payloads(log, tenant, page) for page in pages)


def _delete_payloads(log: AuditLog, tenant: str, page: list[tuple[int, str]]) -> int:
    """Each transaction is small, because in SQLite it holds the lock that every tenant's entries need."""
    deleted = 0
    for batch in _batches(log, tenant, [seq for seq, _ in page]):
        query = payloads.delete().where(payloads.c.tenant == tenant, payloads.c.seq.in_(batch))
        started = time.monotonic()
        with log.engine.begin() as connection:
            deleted += connection.execute(query).rowcount
        # SQLite has no queue for its lock. A waiting writer polls, and gets it only if there are gaps.
        time.sleep(min(time.monotonic() - started, _LONGEST_PAUSE_S))
    return deleted


def _batches(log: AuditLog, tenant: str, seqs: list[int]) -> Iterator[list[int]]:
    """Those of `seqs` that have payloads, in batches of at most `ERASED_BYTES`. A larger payload goes alone."""
    query = sql.select(payloads.c.seq, sql.func.length(payloads.c.sealed))
    with log.engine.connect() as connection:
        sizes = connection.execute(query.where(payloads.c.tenant == tenant, payloads.c.seq.in_(seqs))).all()
    batch: list[int] = []
    batch_bytes = 0
    for seq, size in sizes:
        if batch and batch_bytes + size > limits.ERASED_BYTES:
            yield batch
            batch, batch_bytes = [], 0
        batch.append(seq)
        batch_bytes += size
    if batch:
        yield batch
