"""Routes for reviewers. An auditor's every read is audited, and an admin's if it shows payloads."""

import asyncio
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from datetime import date
from functools import partial
from itertools import chain, islice
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request
from fastapi.responses import StreamingResponse
from pydantic_core import from_json, to_json

from skillcell.contract import SkillcellError
from skillcell.contract.audit import Filter, Page
from skillcell.core.events.types import AuditErased
from skillcell.core.proofs import merkle
from skillcell.core.proofs.exports import Verified, verify
from skillcell.core.redis_store import keys
from skillcell.dispatcher.audit import erasure, formats, index, receipts, review
from skillcell.dispatcher.audit.export import export
from skillcell.dispatcher.http.auth import (
    SESSION_TOKEN,
    Admin,
    Anyone,
    Audited,
    Reviewed,
    Tenant,
    Wired,
    credentials,
    note_read,
)
from skillcell.dispatcher.http.csv_export import csv_response
from skillcell.dispatcher.services import Services

router = APIRouter(prefix="/v1/admin/audit", tags=["audit"])
_JSON_LINES = "application/jsonl"
_FOLLOW_EVERY_S, _SILENCE_S = 0.5, 15


def _flush(parts: Services, tenant: str) -> None:
    """A damaged log takes no new events, and that is when a reviewer most needs to read it."""
    try:
        parts.appender.flush(tenant)
    except SkillcellError as error:
        if error.error.code != "audit_broken":
            raise


def _leaves(parts: Services, tenant: str, page: Page, among: range) -> Iterator[str]:
    pages = index.find(parts.audit.engine, tenant, page, among, page.newest_first)
    return islice((leaf for _, leaf in chain.from_iterable(pages)), page.limit)


def _lines(leaves: Iterator[str], page: Page) -> Iterator[str]:
    lines = (to_json(formats.ocsf(from_json(leaf))).decode() for leaf in leaves) if page.format == "ocsf" else leaves
    while some := list(islice(lines, 500)):
        yield "\n".join(some) + "\n"


async def _follow(request: Request, parts: Services, tenant: str, page: Page) -> AsyncIterator[str]:
    start, said = page.after + 1, time.monotonic()
    # It ends with the token.
    with suppress(SkillcellError):
        while (await asyncio.to_thread(parts.ledger.sync)).authenticate(credentials(request).hashed):
            size = (await asyncio.to_thread(parts.audit.newest, tenant))[0]
            lines = _lines(_leaves(parts, tenant, page, range(start, size)), page)
            while size > start and (text := await asyncio.to_thread(next, lines, "")):
                yield text
            if time.monotonic() - said > _SILENCE_S:
                said = time.monotonic()
                yield "\n"
            start = max(start, size)
            await asyncio.sleep(_FOLLOW_EVERY_S)


@router.get("/events")
def list_events(request: Request, parts: Wired, tenant: Audited, page: Annotated[Page, Query()]) -> StreamingResponse:
    """One event a line, oldest first. For the next page, pass the last `seq` as `after`, or as `before`."""
    parts.appender.flush(tenant)
    if page.follow:
        if page.limit or page.newest_first or page.format == "csv" or page.before != Page().before:
            hint = "Start it with `after` or `since`."
            raise SkillcellError("invalid_request", "`follow` has no limit, end, reverse order or CSV.", hint)
        if SESSION_TOKEN in request.scope:
            # It would outlive the session.
            raise SkillcellError("invalid_request", "A console session cannot `follow`.", "Send a bearer token to /v1.")
        return StreamingResponse(_follow(request, parts, tenant, page), media_type=_JSON_LINES)
    leaves = _leaves(parts, tenant, page, range(page.after + 1, min(page.before, parts.audit.newest(tenant)[0])))
    if page.format == "csv":
        return csv_response(formats.COLUMNS, (formats.row(from_json(leaf)) for leaf in leaves))
    return StreamingResponse(_lines(leaves, page), media_type=_JSON_LINES)


@router.get("/calls/{call_id}")
def call(request: Request, parts: Wired, by: Anyone, tenant: Reviewed, call_id: str) -> dict[str, Any]:
    """A call's events. An admin also gets their payloads."""
    if by.role == "admin":
        note_read(request, parts, by, tenant)
    parts.appender.flush(tenant)
    return {"events": receipts.story(parts.audit, parts.cipher, tenant, call_id, by.role == "admin")}


@router.get("/export")
def whole(parts: Wired, tenant: Audited) -> StreamingResponse:
    """The whole log with its checkpoints, which verifies offline."""
    _flush(parts, tenant)
    return StreamingResponse(export(parts.audit, tenant), media_type=_JSON_LINES)


@router.get("/key")
def key(parts: Wired, tenant: Audited) -> dict[str, str]:
    """The public key that verifies this tenant's checkpoints."""
    return {"key": str(parts.audit.signer(tenant).verifier)}


@router.get("/checkpoint")
def checkpoint(parts: Wired, tenant: Audited, since: Annotated[int, Query(ge=0)] = 0) -> dict[str, Any]:
    """The newest checkpoint, with the RFC 9162 proof that it extends the tree of `since` entries."""
    parts.appender.flush(tenant)
    size, note = parts.audit.newest(tenant)
    proof = merkle.consistency(since, size, partial(parts.audit.nodes, tenant))
    handovers = [note for _, note in parts.audit.handovers(tenant)]
    return {"checkpoint": note, "consistency": [b64encode(one).decode() for one in proof], "handovers": handovers}


@router.post("/verify")
def verify_here(
    parts: Wired, tenant: Audited, checkpoint: Annotated[str | None, Body(embed=True, max_length=4096)] = None
) -> Verified:
    """The dispatcher's own check of the log. `skillcell audit verify` is the one that does not trust it."""
    _flush(parts, tenant)
    lines = (line for piece in export(parts.audit, tenant) for line in piece.split(b"\n"))
    verified = verify(lines, parts.audit.signer(tenant).verifier, [checkpoint] if checkpoint else [])
    # Its entries can be whole while it takes no more.
    parts.appender.flush(tenant)
    return verified


@router.get("/review")
def report(parts: Wired, tenant: Reviewed, since: date | None = None) -> dict[str, list[dict[str, Any]]]:
    """Calls across domains, skills with permissions, permissions unused since a day, and denials."""
    parts.appender.flush(tenant)
    return review.report(parts.audit.engine, parts.ledger.catalog, tenant, since, parts.health.now())


@router.post("/erase")
def erase(parts: Wired, by: Admin, tenant: Tenant, wanted: Filter) -> dict[str, int]:
    """Erases the payloads of the events that match, for good. Every proof still holds."""
    if not (asked := {name: value for name, value in wanted if value}):
        raise SkillcellError("invalid_request", "The request names nothing to erase.", "Give a call, agent or time.")

    def forget(call_ids: list[str]) -> None:
        if call_ids:
            parts.redis.delete(*map(keys.call, call_ids))

    parts.events.record(tenant, AuditErased(filter=asked), actor=by.actor)
    parts.appender.flush(tenant)
    return {"erased": erasure.erase(parts.audit, tenant, wanted, forget)}
