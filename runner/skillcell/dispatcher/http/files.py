"""Routes for an agent's files."""

import asyncio
import itertools
from typing import Annotated

from fastapi import APIRouter, Header, Request
from fastapi.responses import StreamingResponse

from skillcell import limits
from skillcell.contract.files import URL_PREFIX
from skillcell.core.events.types import FileTransferred
from skillcell.dispatcher.http.auth import Agent, Wired

router = APIRouter(prefix=URL_PREFIX.rstrip("/"), tags=["files"])

# A browser must save what a skill wrote, never render it.
DOWNLOAD = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}
BYTES = "application/octet-stream"


@router.post("", openapi_extra={"requestBody": {"required": True, "content": {BYTES: {}}}})
async def upload(
    request: Request, parts: Wired, caller: Agent, content_length: Annotated[int, Header(ge=0)]
) -> dict[str, str | int]:
    """Stores the body as a file, and returns the `ref` by which calls take it."""
    upload = await asyncio.to_thread(parts.files.upload, caller.tenant, caller.agent, content_length)
    try:
        pending = bytearray()
        async for piece in request.stream():
            pending += piece
            if len(pending) >= limits.MB or not piece:
                await asyncio.to_thread(upload.write, bytes(pending))
                pending.clear()
        file = await asyncio.to_thread(upload.finish)
    except Exception:
        await asyncio.to_thread(upload.abandon)
        raise
    await asyncio.to_thread(
        parts.events.record,
        caller.tenant,
        FileTransferred(type="file.uploaded", file=file.id, size=file.size, sha256=file.sha256),
        actor=caller.actor,
        agent=caller.agent,
    )
    return {"ref": file.id, "url": URL_PREFIX + file.id, "size": file.size, "sha256": file.sha256}


@router.get("/{ref}")
def download(parts: Wired, caller: Agent, ref: str) -> StreamingResponse:
    (file,) = parts.files.records.find(caller.tenant, caller.agent, [ref])
    pieces = parts.files.read(file)
    # The first piece is read now, while a failure can still be an error answer.
    content = itertools.chain([next(pieces)], pieces)
    parts.events.record(
        caller.tenant, FileTransferred(type="file.downloaded", file=file.id), actor=caller.actor, agent=caller.agent
    )
    return StreamingResponse(content, media_type=BYTES, headers={**DOWNLOAD, "Content-Length": str(file.size)})
