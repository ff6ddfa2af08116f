"""`/mcp`: streamable HTTP, with no sessions, so any dispatcher can answer any request."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import unquote, urlencode, urlsplit

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from skillcell import limits
from skillcell.client.agent import AsyncDriver
from skillcell.client.connection import query
from skillcell.client.operations import ApiRequest, ApiResponse
from skillcell.contract import SkillcellError
from skillcell.dispatcher.http.auth import credentials
from skillcell.dispatcher.identity import caller_of
from skillcell.dispatcher.services import Services
from skillcell.mcp.server import create

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class _InProcess(AsyncDriver):
    """Sends the API's own requests to the application, with the caller's credentials and no socket."""

    def __init__(self, outer: Any) -> None:
        self._app = outer.app
        passed = (b"authorization", b"skillcell-agent", b"traceparent")
        self._headers = [pair for pair in outer.headers.raw if pair[0] in passed]

    async def send(self, request: ApiRequest) -> ApiResponse:
        scope = {
            "type": "http",
            "method": request.method,
            "path": unquote(request.path),
            "query_string": urlencode(query(request.params) or {}).encode(),
            "headers": [*self._headers, (b"content-type", b"application/json")],
        }
        incoming: asyncio.Queue[Message] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": request.body or b""})
        sent: list[Message] = []

        async def send(message: Message) -> None:
            sent.append(message)

        await self._app(scope, incoming.get, send)
        return ApiResponse(sent[0]["status"], b"".join(message.get("body", b"") for message in sent))


class Mcp:
    def __init__(self, parts: Services) -> None:
        self._parts, settings = parts, parts.settings
        self._manager = StreamableHTTPSessionManager(
            create(lambda context: _InProcess(context.request)),
            json_response=True,
            stateless=True,
            max_request_body_size=limits.REQUEST_BYTES,
        )
        self._hosts = (
            {*settings.allowed_hosts, *_LOOPBACK} if settings.allowed_hosts or settings.host in _LOOPBACK else None
        )

    @asynccontextmanager
    async def running(self, app: object) -> AsyncIterator[None]:
        async with self._parts.running(app), self._manager.run():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        self._refuse_browsers(request)
        try:
            self._check_caller(request)
        except SkillcellError:
            await asyncio.to_thread(self._parts.ledger.sync)
            self._check_caller(request)
        if request.method != "POST":
            # With no sessions there is nothing to send on a stream of its own.
            raise HTTPException(405)
        await self._manager.handle_request(scope, receive, send)

    def _check_caller(self, request: Request) -> None:
        """A first look, on the catalog in memory. Whatever is asked for is then checked like any request."""
        given = credentials(request)
        token = request.state.token = self._parts.ledger.catalog.authenticate(given.hashed)
        caller_of(self._parts.ledger.catalog, token, given.acting_as)

    def _refuse_browsers(self, request: Request) -> None:
        """A page can reach loopback, and under a name of its own by rebinding that name."""
        origin = request.headers.get("origin")
        if origin is not None and origin not in self._parts.settings.allowed_origins:
            message = "A web page may not use this server (rule origin)."
            raise SkillcellError("forbidden", message, "The operator can list it in allowed_origins.", rule="origin")
        try:
            host = urlsplit(f"//{request.headers.get('host', '')}").hostname
        except ValueError:
            host = None
        if self._hosts is not None and host not in self._hosts:
            message = "This server does not answer under that name (rule host)."
            raise SkillcellError("forbidden", message, "The operator can list it in allowed_hosts.", rule="host")
