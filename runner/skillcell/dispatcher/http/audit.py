"""Routes for the audit log. Every read by an auditor is recorded, and a read by an admin if it shows payloads."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from datetime import date
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Body, Query, Request
from fastapi.responses import StreamingResponse
from pydantic_core import from_json, to_json

from skillcell.contract import SkillcellError
from skillcell.contract.audit import (
    AuditKey,
    CallEvents,
    EventQuery,
    ExportCheckpoint,
    ExportHeader,
    Filter,
    LoggedEvent,
    OcsfEvent,
    ProvedCheckpoint,
)
from skillcell.contract.confirmations import PayloadsErased
from skillcell.contract.review import SecurityReview
from skillcell.core.proofs.exports import Verified
from skillcell.dispatcher.admin.erasing import PayloadEraser
from skillcell.dispatcher.audit import formats
from skillcell.dispatcher.audit.reader import AuditReader
from skillcell.dispatcher.audit.receipts import CallHistory
from skillcell.dispatcher.audit.review import SecurityReviewer
from skillcell.dispatcher.http.auth import (
    SESSION_TOKEN,
    AdminTenant,
    AdminToken,
    AnyToken,
    Authenticator,
    ReviewerTenant,
    ReviewerTenantOrSystem,
    record_read,
)
from skillcell.dispatcher.http.blocking import FairRoute, streamed
from skillcell.dispatcher.http.csv_export import csv_response
from skillcell.dispatcher.http.dependencies import Inject
from skillcell.dispatcher.http.responses import CSV_CONTENT, JSON_LINES, json_lines_content
from skillcell.dispatcher.traffic.exchange import CURRENT_EXCHANGE, in_thread

router = APIRouter(prefix="/v1/admin/audit", tags=["audit"], route_class=FairRoute)

_LINES_PER_CHUNK = 500
_FOLLOW_EVERY_S = 0.5
_KEEP_ALIVE_EVERY_S = 15


def _chunks(entries: Iterator[str], query: EventQuery) -> Iterator[str]:
    """The entries as JSON Lines, in the format that the query asks for."""
    lines = entries
    if query.format == "ocsf":
        lines = (to_json(formats.ocsf(from_json(entry))).decode() for entry in entries)
    while chunk := list(islice(lines, _LINES_PER_CHUNK)):
        yield "\n".join(chunk) + "\n"


def _check_can_follow(request: Request, query: EventQuery) -> None:
    if query.limit or query.newest_first or query.format == "csv" or query.before != EventQuery().before:
        hint = "Start it with `after` or `since`."
        raise SkillcellError("invalid_request", "`follow` has no limit, end, reverse order or CSV.", hint)
    if SESSION_TOKEN in request.scope:
        # The stream checks only the token again, so it would go on after the session has ended.
        raise SkillcellError("invalid_request", "A console session cannot `follow`.", "Send a bearer token to /v1.")


async def _follow(
    request: Request, authenticator: Authenticator, reader: AuditReader, tenant: str, query: EventQuery
) -> AsyncIterator[str]:
    """Sends new events until the client leaves or its token is no longer accepted."""
    start = query.after + 1
    kept_alive = time.monotonic()
    with suppress(SkillcellError):
        while True:
            await authenticator.authenticate(request)
            size = await in_thread(reader.size, tenant)
            if size > start:
                chunks = _chunks(reader.entries_among(tenant, query, range(start, size)), query)
                while chunk := await in_thread(next, chunks, ""):
                    yield chunk
                start = size
            if time.monotonic() - kept_alive > _KEEP_ALIVE_EVERY_S:
                kept_alive = time.monotonic()
                yield "\n"
            # Between events it holds nothing.
            CURRENT_EXCHANGE.get().sending(0)
            await asyncio.sleep(_FOLLOW_EVERY_S)


@router.get(
    "/events",
    response_class=StreamingResponse,
    responses={200: {"content": json_lines_content(LoggedEvent | OcsfEvent) | CSV_CONTENT}},
)
def list_events(
    request: Request,
    tenant: ReviewerTenantOrSystem,
    authenticator: Inject[Authenticator],
    reader: Inject[AuditReader],
    query: Annotated[EventQuery, Query()],
) -> StreamingResponse:
    """One event a line, oldest first. For the next page, pass the last `seq` as `after`, or as `before`."""
    if query.follow:
        _check_can_follow(request, query)
        reader.catch_up(tenant)
        return StreamingResponse(_follow(request, authenticator, reader, tenant, query), media_type=JSON_LINES)
    entries = reader.entries(tenant, query)
    if query.format == "csv":
        return csv_response(formats.COLUMNS, (formats.row(from_json(entry)) for entry in entries))
    return StreamingResponse(streamed(_chunks(entries, query)), media_type=JSON_LINES)


@router.get("/calls/{call_id}")
def call(
    request: Request, by: AnyToken, tenant: ReviewerTenant, history: Inject[CallHistory], call_id: str
) -> CallEvents:
    """A call's events. An admin also gets their payloads."""
    with_payloads = by.role == "admin"
    if with_payloads:
        record_read(request, by, tenant)
    return history.events(tenant, call_id, with_payloads)


@router.get(
    "/export",
    response_class=StreamingResponse,
    responses={200: {"content": json_lines_content(ExportHeader | LoggedEvent | ExportCheckpoint)}},
)
def whole(tenant: ReviewerTenantOrSystem, reader: Inject[AuditReader]) -> StreamingResponse:
    """The whole log with its checkpoints, which can be verified offline."""
    return StreamingResponse(streamed(reader.export(tenant)), media_type=JSON_LINES)


@router.get("/key")
def key(tenant: ReviewerTenantOrSystem, reader: Inject[AuditReader]) -> AuditKey:
    """The public key that verifies this tenant's checkpoints."""
    return reader.key(tenant)


@router.get("/checkpoint")
def checkpoint(
    tenant: ReviewerTenantOrSystem, reader: Inject[AuditReader], since: Annotated[int, Query(ge=0)] = 0
) -> ProvedCheckpoint:
    """The newest checkpoint, with the RFC 9162 proof that it extends the tree of `since` entries."""
    return reader.checkpoint(tenant, since)


@router.post("/verify")
def verify_here(
    tenant: ReviewerTenantOrSystem,
    reader: Inject[AuditReader],
    checkpoint: Annotated[str | None, Body(embed=True, max_length=4096)] = None,
) -> Verified:
    """The dispatcher's own check of the log. `skillcell audit verify` checks it without trusting the dispatcher."""
    return reader.verify(tenant, checkpoint)


@router.get("/review")
def report(tenant: ReviewerTenant, reviewer: Inject[SecurityReviewer], since: date | None = None) -> SecurityReview:
    """Calls across domains, skills with permissions, permissions unused since a day, and denials."""
    return reviewer.report(tenant, since)


@router.post("/erase")
def erase(by: AdminToken, tenant: AdminTenant, eraser: Inject[PayloadEraser], wanted: Filter) -> PayloadsErased:
    """Permanently erases the payloads of the events that match. Every proof still holds."""
    return PayloadsErased(erased=eraser.erase(by, tenant, wanted))
