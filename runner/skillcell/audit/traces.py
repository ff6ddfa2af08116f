"""Reads the events that share a trace id."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import sqlalchemy as sql

from skillcell import limits
from skillcell.audit.index import Event
from skillcell.audit.tables import entries, payloads, traces
from skillcell.signing.box import Box
from skillcell.store import events


def _events(tenant: str) -> sql.Select[Any, Any, Any]:
    # The payloads of calls are large, and no part of a decision.
    searches = (payloads.c.tenant == entries.c.tenant) & (payloads.c.seq == entries.c.seq) & entries.c.call_id.is_(None)
    joined = traces.join(entries, (entries.c.tenant == traces.c.tenant) & (entries.c.seq == traces.c.seq))
    columns = sql.select(traces.c.trace_id, entries.c.leaf, payloads.c.sealed)
    return columns.select_from(joined.outerjoin(payloads, searches)).where(traces.c.tenant == tenant)


def _opened(box: Box | None, leaf: str, sealed: bytes | None) -> Event:
    event: Event = json.loads(leaf)
    if box and event["type"] == "search" and (opened := events.payload_of(box, event, sealed)):
        event["query"] = json.loads(opened[1])["query"]
    return event


def read(engine: sql.Engine, box: Box | None, tenant: str, trace_id: str) -> list[Event]:
    """Oldest first. With a box, a search has its `query`, unless that was erased."""
    query = _events(tenant).where(traces.c.trace_id == trace_id).order_by(traces.c.seq).limit(limits.TRACE_EVENTS)
    with engine.connect() as connection:
        return [_opened(box, leaf, sealed) for _, leaf, sealed in connection.execute(query)]


def recent(engine: sql.Engine, box: Box, tenant: str) -> Iterator[list[Event]]:
    """The events of each trace, newest trace first."""
    query = _events(tenant).order_by(traces.c.trace_id.desc(), traces.c.seq).limit(10 * limits.TRACED_CASES)
    with engine.connect() as connection:
        for _, rows in groupby(connection.execute(query), lambda row: row.trace_id):
            yield [_opened(box, leaf, sealed) for _, leaf, sealed in rows]
