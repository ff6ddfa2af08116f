"""Reads the events that share a trace id."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import sqlalchemy as sql

from skillcell import limits
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events import stream
from skillcell.core.events.types import Event
from skillcell.dispatcher.audit.tables import entries, payloads, traces


def _events(tenant: str) -> sql.Select[Any, Any, Any]:
    # The payloads of calls are large, and no part of a decision.
    searches = (payloads.c.tenant == entries.c.tenant) & (payloads.c.seq == entries.c.seq) & entries.c.call_id.is_(None)
    joined = traces.join(entries, (entries.c.tenant == traces.c.tenant) & (entries.c.seq == traces.c.seq))
    columns = sql.select(traces.c.trace_id, entries.c.leaf, payloads.c.sealed)
    return columns.select_from(joined.outerjoin(payloads, searches)).where(traces.c.tenant == tenant)


def _opened(cipher: Cipher | None, leaf: str, encrypted: bytes | None) -> dict[str, Any]:
    event: Event = json.loads(leaf)
    if cipher and event["type"] == "search" and (opened := stream.payload_of(cipher, event, encrypted)):
        return {**event, "query": json.loads(opened.content)["query"]}
    return dict(event)


def read(engine: sql.Engine, cipher: Cipher | None, tenant: str, trace_id: str) -> list[dict[str, Any]]:
    """Oldest first. With a cipher, a search has its `query`, unless that was erased."""
    query = _events(tenant).where(traces.c.trace_id == trace_id).order_by(traces.c.seq).limit(limits.TRACE_EVENTS)
    with engine.connect() as connection:
        return [_opened(cipher, leaf, encrypted) for _, leaf, encrypted in connection.execute(query)]


def recent(engine: sql.Engine, cipher: Cipher, tenant: str) -> Iterator[list[dict[str, Any]]]:
    """The events of each trace, newest trace first."""
    query = _events(tenant).order_by(traces.c.trace_id.desc(), traces.c.seq).limit(10 * limits.TRACED_CASES)
    with engine.connect() as connection:
        for _, rows in groupby(connection.execute(query), lambda row: row.trace_id):
            yield [_opened(cipher, leaf, encrypted) for _, leaf, encrypted in rows]
