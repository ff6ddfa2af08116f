"""What every request passes before its body is read: finding its holder, and waiting for that holder's turn."""

from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.names import SYSTEM
from skillcell.core.catalog.entries import Token
from skillcell.core.catalog.state import RefusedTokenError
from skillcell.dispatcher.admin.registry_tokens import RegistryTokenService
from skillcell.dispatcher.calls.intake import Intake
from skillcell.dispatcher.http import body, errors
from skillcell.dispatcher.http.auth import Authenticator, credentials_of
from skillcell.dispatcher.http.connections import CONNECTION
from skillcell.dispatcher.http.responses import respond
from skillcell.dispatcher.identity import Credentials
from skillcell.dispatcher.plans.views import refusal_as_plan
from skillcell.dispatcher.traffic.exchange import CURRENT_EXCHANGE, Exchange, Traffic
from skillcell.dispatcher.traffic.holder import STRANGERS, Holder

# The key in a request's ASGI scope under which its `Exchange` is. The console and /mcp copy it to the requests that
# they make of the API, which are then part of the same exchange.
EXCHANGE = "skillcell.exchange"

_REGISTRY_LOGIN = "/v1/registry/token"
_SUBMISSIONS = ("/v1/calls", "/v1/plans")
_WORKERS = Holder(SYSTEM, "workers")
# Each has a line of its own, so that a flood of bad tokens delays neither a health check nor the console's pages.
_BAD_TOKENS = Holder(STRANGERS, "bad tokens")
_HEALTH_CHECKS = Holder(STRANGERS, "health checks")
_VISITORS = Holder(STRANGERS, "visitors")


@dataclass(slots=True)
class _Sender:
    """Who sent a request. With `failure`, its credentials were not accepted."""

    holder: Holder
    token: Token | None = None
    failure: Exception | None = None
    is_known: bool = True


class Entrance:
    """Wraps the application. A route checks the token again, on the current ledger, and decides what it may do."""

    def __init__(
        self,
        traffic: Traffic,
        authenticator: Authenticator,
        intake: Intake,
        error_handler: errors.ErrorHandler,
        registry_tokens: RegistryTokenService,
        holder_of_session: Callable[[Request], Holder | None],
    ) -> None:
        self._traffic, self._authenticator, self._intake = traffic, authenticator, intake
        self._error_handler, self._registry_tokens = error_handler, registry_tokens
        self._holder_of_session = holder_of_session

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        sender = await self._identify(request)
        if exchange := scope.get(EXCHANGE):
            CURRENT_EXCHANGE.set(exchange)
            try:
                await exchange.metered(self._answer(app, request, sender, receive, send, is_inner=True))
            finally:
                # The next inner request may wait for minutes, and must not keep the room that this one reserved.
                exchange.sending(0)
            return
        exchange = scope[EXCHANGE] = Exchange(self._traffic, sender.holder)
        previous = CURRENT_EXCHANGE.set(exchange)
        try:
            await exchange.metered(self._answer(app, request, sender, receive, _counted(exchange, send)))
        finally:
            exchange.close()
            CURRENT_EXCHANGE.reset(previous)

    async def _answer(
        self, app: ASGIApp, request: Request, sender: _Sender, receive: Receive, send: Send, is_inner: bool = False
    ) -> None:
        scope = request.scope
        exchange: Exchange = scope[EXCHANGE]
        receive = body.limit_size(request, receive)
        try:
            if not is_inner:
                await exchange.start(counts_towards_rate=not (sender.token and _is_submission(scope)))
                if sender.is_known and CONNECTION in scope:
                    scope[CONNECTION].protect()
            if sender.failure and _needs_token(scope["path"]):
                raise sender.failure
            if sender.token and body.is_never_read(scope["path"], sender.token):
                receive = body.empty(receive)
            elif sender.token:
                await exchange.reserve_request(body.size_in_memory(request))
        except errors.EXPECTED as error:
            response = await self._refuse(request, sender, error)
            await response(scope, receive, send)
            return
        await app(scope, receive, send)

    async def _refuse(self, request: Request, sender: _Sender, error: Exception) -> Response:
        if not (isinstance(error, SkillcellError) and _is_submission(request.scope)):
            return await self._error_handler.handle(request, error)
        if request.scope["path"] == "/v1/calls":
            return respond(await self._intake.refuse("call.refused", sender.token, error))
        reply = await self._intake.refuse("plan.refused", sender.token, error)
        return respond(refusal_as_plan(reply))

    async def _identify(self, request: Request) -> _Sender:
        path = request.scope["path"]
        if path in ("/healthz", "/readyz"):
            return _Sender(_HEALTH_CHECKS, is_known=False)
        if path == _REGISTRY_LOGIN:
            user, password = _basic_login(request)
            if self._registry_tokens.is_worker(user, password):
                return _Sender(_WORKERS)
            credentials = Credentials.of(password)
        elif path.startswith("/console") and (holder := self._holder_of_session(request)):
            return _Sender(holder)
        else:
            credentials = credentials_of(request)
            if not (credentials.hashed or _needs_token(path) or path == "/mcp"):
                return _Sender(_VISITORS, is_known=False)
        try:
            token = await self._authenticator.identify(request, credentials)
        except RefusedTokenError as error:
            return _Sender(Holder.of_refused(error.token), failure=error, is_known=False)
        except errors.EXPECTED as error:
            return _Sender(_BAD_TOKENS, failure=error, is_known=False)
        return _Sender(Holder.of(token), token)


def _needs_token(path: str) -> bool:
    """/mcp, the console and the registry's login refuse a stranger themselves, and read no body first."""
    return path == "/metrics" or (path.startswith("/v1/") and path != _REGISTRY_LOGIN)


def _is_submission(scope: Scope) -> bool:
    return scope["method"] == "POST" and scope["path"] in _SUBMISSIONS


def _basic_login(request: Request) -> tuple[str, str]:
    with suppress(ValueError):
        _, _, encoded = request.headers.get("authorization", "").partition(" ")
        user, _, password = b64decode(encoded).decode("ascii").partition(":")
        return user, password
    return "", ""


def _counted(exchange: Exchange, send: Send) -> Send:
    """Paces a refusal, and counts a response's bytes for as long as they are in memory."""

    async def counting_send(message: Message) -> None:
        if message["type"] == "http.response.start":
            if message["status"] >= 400:
                await exchange.pace_refusal()
            await send(message)
            return
        content, more = message.get("body", b""), message.get("more_body", False)
        if content:
            exchange.sending(len(content))
        if len(content) <= limits.SMALL_BODY_BYTES:
            await send(message)
            return
        # In slices, because a connection's buffer keeps all of a value for as long as any of it is unsent.
        for start in range(0, len(content), limits.UNSENT_BYTES):
            await send({**message, "body": content[start : start + limits.UNSENT_BYTES], "more_body": True})
        # The server takes a message only when the client has read most of the one before.
        await send({**message, "body": b"", "more_body": more})

    return counting_send
