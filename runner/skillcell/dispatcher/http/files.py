"""Routes by which an agent uploads and downloads files."""

import itertools
from typing import Annotated

from fastapi import APIRouter, Header, Request
from fastapi.responses import StreamingResponse

from skillcell import limits
from skillcell.contract.files import URL_PREFIX
from skillcell.contract.service import UploadedFile
from skillcell.core.events.types import FileTransferred
from skillcell.core.files.store import Files
from skillcell.dispatcher.http.auth import AgentCaller
from skillcell.dispatcher.http.blocking import FairRoute, streamed
from skillcell.dispatcher.http.dependencies import Inject
from skillcell.dispatcher.http.responses import BYTES, BYTES_CONTENT, DOWNLOAD_HEADERS
from skillcell.dispatcher.traffic.event_budget import BudgetedEvents
from skillcell.dispatcher.traffic.exchange import in_thread

router = APIRouter(prefix=URL_PREFIX.rstrip("/"), tags=["files"], route_class=FairRoute)


@router.post("", openapi_extra={"requestBody": {"required": True, "content": BYTES_CONTENT}})
async def upload(
    request: Request,
    caller: AgentCaller,
    files: Inject[Files],
    events: Inject[BudgetedEvents],
    content_length: Annotated[int, Header(ge=0)],
) -> UploadedFile:
    """Stores the body as a file, and returns the `ref` by which calls take it."""
    events.check(caller.tenant, caller.actor)
    upload = await in_thread(files.upload, caller.tenant, caller.agent, content_length)
    try:
        # Each write costs a switch of threads, so small pieces are gathered first. The stream ends with an empty one.
        pending = bytearray()
        async for piece in request.stream():
            pending += piece
            if len(pending) >= limits.MB or not piece:
                await in_thread(upload.write, bytes(pending))
                pending.clear()
        file = await in_thread(upload.finish)
    except Exception:
        await in_thread(upload.abandon)
        raise
    uploaded = FileTransferred(type="file.uploaded", file=file.id, size=file.size, sha256=file.sha256)
    await in_thread(events.record_done, caller.tenant, uploaded, actor=caller.actor, agent=caller.agent)
    return UploadedFile(ref=file.id, url=URL_PREFIX + file.id, size=file.size, sha256=file.sha256)


@router.get("/{ref}", response_class=StreamingResponse, responses={200: {"content": BYTES_CONTENT}})
def download(caller: AgentCaller, files: Inject[Files], events: Inject[BudgetedEvents], ref: str) -> StreamingResponse:
    """A file that this agent uploaded, or that one of its calls wrote."""
    (file,) = files.records.find(caller.tenant, caller.agent, [ref])
    pieces = files.read(file)
    # The first piece is read before the status is sent, so that a failure to open the file is still an error response.
    content = itertools.chain([next(pieces)], pieces)
    downloaded = FileTransferred(type="file.downloaded", file=file.id)
    events.record(caller.tenant, downloaded, actor=caller.actor, agent=caller.agent)
    return StreamingResponse(
        streamed(content), media_type=BYTES, headers={**DOWNLOAD_HEADERS, "Content-Length": str(file.size)}
    )
