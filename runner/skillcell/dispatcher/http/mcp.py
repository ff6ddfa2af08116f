"""The MCP endpoint at /mcp. It uses streamable HTTP without sessions, so any dispatcher can answer any request."""

import asyncio
from contextlib import AbstractAsyncContextManager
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
from skillcell.core.catalog.state import Catalog
from skillcell.core.settings import DispatcherSettings
from skillcell.dispatcher.http.auth import Authenticator, credentials_of
from skillcell.dispatcher.http.entrance import EXCHANGE
from skillcell.dispatcher.identity import caller_of
from skillcell.mcp.server import create

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class _InProcess(AsyncDriver):
    """Sends the API's own requests to the application, with the caller's credentials and no socket."""

    def __init__(self, outer: Any) -> None:
        self._app, self._exchange = outer.app, outer.scope[EXCHANGE]
        passed = (b"authorization", b"skillcell-agent", b"traceparent")
        self._headers = [pair for pair in outer.headers.raw if pair[0] in passed]

    async def send(self, request: ApiRequest) -> ApiResponse:
        scope = {
            "type": "http",
            "method": request.method,
            "path": unquote(request.path),
            "query_string": urlencode(query(request.params) or {}).encode(),
            "headers": [*self._headers, (b"content-type", b"application/json")],
            EXCHANGE: self._exchange,
        }
        incoming: asyncio.Queue[Message] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": request.body or b""})
        sent: list[Message] = []

        async def send(message: Message) -> None:
            sent.append(message)

        await self._app(scope, incoming.get, send)
        return ApiResponse(sent[0]["status"], b"".join(message.get("body", b"") for message in sent))


class McpEndpoint:
    """An ASGI application that turns away browsers and strangers, and passes the rest to the MCP server."""

    def __init__(self, authenticator: Authenticator, catalog: Catalog, settings: DispatcherSettings) -> None:
        self._authenticator = authenticator
        self._catalog = catalog
        self._origins = settings.allowed_origins
        self._manager = StreamableHTTPSessionManager(
            create(lambda context: _InProcess(context.request)),
            json_response=True,
            stateless=True,
            max_request_body_size=limits.REQUEST_BYTES,
        )
        # None allows any name: a dispatcher on a public address does not know its names unless it is told them.
        self._hosts: set[str] | None = None
        if settings.allowed_hosts or settings.host in _LOOPBACK:
            self._hosts = {*settings.allowed_hosts, *_LOOPBACK}

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._manager.run()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        self._refuse_browsers(request)
        await self._refuse_strangers(request)
        if request.method != "POST":
            # A GET would open a stream for the server's own messages, and without sessions there are none.
            raise HTTPException(405)
        await self._manager.handle_request(scope, receive, send)

    async def _refuse_strangers(self, request: Request) -> None:
        """The catalog in memory is enough to let a request in, because the API checks all that it then asks for."""
        acting_as = credentials_of(request).acting_as
        token = await self._authenticator.identify(request)
        try:
            caller_of(self._catalog, token, acting_as)
        except SkillcellError:
            # Another dispatcher may have only just made the agent.
            caller_of(self._catalog, await self._authenticator.authenticate(request), acting_as)

    def _refuse_browsers(self, request: Request) -> None:
        """A web page can send requests to loopback, and by DNS rebinding it can do so under its own host name."""
        origin = request.headers.get("origin")
        if origin is not None and origin not in self._origins:
            message = "A web page may not use this server (rule origin)."
            raise SkillcellError("forbidden", message, "The operator can list it in allowed_origins.", rule="origin")
        try:
            host = urlsplit(f"//{request.headers.get('host', '')}").hostname
        except ValueError:
            host = None
        if self._hosts is not None and host not in self._hosts:
            message = "This server does not answer under that name (rule host)."
            raise SkillcellError("forbidden", message, "The operator can list it in allowed_hosts.", rule="host")
