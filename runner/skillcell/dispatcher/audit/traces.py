"""Reads traces: the events that share a trace id, such as a search, the model's choice and the call that followed."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import sqlalchemy as sql

from skillcell import limits
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events import stream
from skillcell.core.events.types import Event, Searched
from skillcell.dispatcher.audit.tables import entries, payloads, traces

# So that reading the recent traces is bounded, each is taken to have about this many events.
_EVENTS_PER_TRACE = 10


def _events(tenant: str) -> sql.Select[Any, Any, Any]:
    """The query for each traced event's trace id, leaf and payload."""
    is_traced_entry = (entries.c.tenant == traces.c.tenant) & (entries.c.seq == traces.c.seq)
    is_its_payload = (payloads.c.tenant == entries.c.tenant) & (payloads.c.seq == entries.c.seq)
    # Only a search's payload is needed. Those of calls are large, so they are not read.
    joined = traces.join(entries, is_traced_entry).outerjoin(payloads, is_its_payload & entries.c.call_id.is_(None))
    columns = sql.select(traces.c.trace_id, entries.c.leaf, payloads.c.sealed)
    return columns.select_from(joined).where(traces.c.tenant == tenant)


def _with_query(cipher: Cipher | None, leaf: str, encrypted: bytes | None) -> dict[str, Any]:
    event: Event = json.loads(leaf)
    if cipher and event["type"] == Searched.type and (payload := stream.payload_of(cipher, event, encrypted)):
        return {**event, "query": json.loads(payload.content)["query"]}
    return dict(event)


def read(engine: sql.Engine, cipher: Cipher | None, tenant: str, trace_id: str) -> list[dict[str, Any]]:
    """One trace's events, oldest first. Given a cipher, each search has its `query`, unless that was erased."""
    query = _events(tenant).where(traces.c.trace_id == trace_id).order_by(traces.c.seq).limit(limits.TRACE_EVENTS)
    with engine.connect() as connection:
        return [_with_query(cipher, leaf, encrypted) for _, leaf, encrypted in connection.execute(query)]


def recent(engine: sql.Engine, cipher: Cipher, tenant: str) -> Iterator[list[dict[str, Any]]]:
    """The events of each trace, newest trace first."""
    most_events = _EVENTS_PER_TRACE * limits.TRACED_CASES
    query = _events(tenant).order_by(traces.c.trace_id.desc(), traces.c.seq).limit(most_events)
    with engine.connect() as connection:
        for _, rows in groupby(connection.execute(query), lambda row: row.trace_id):
            yield [_with_query(cipher, leaf, encrypted) for _, leaf, encrypted in rows]
