"""Signing in and out, and the way from a session to the API, which alone decides what a token may do."""

import asyncio
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from skillcell.contract import SkillcellError
from skillcell.core.catalog.entries import Token
from skillcell.dispatcher.console.sessions import LIFE_S, Keys, Sessions
from skillcell.dispatcher.http import auth
from skillcell.dispatcher.services import Services

CSRF_HEADER = "skillcell-csrf"
_ROLES = ("agent", "admin", "approver", "auditor")
# What the server says of a request. The rest of a scope is the router's, and belongs to the console's path.
_GIVEN = ("type", "asgi", "http_version", "method", "scheme", "query_string", "client", "server")


class _Forward(Response):
    """Answers with whatever the application answers to the same request at its path in the API."""

    def __init__(self, path: str, hashed: str) -> None:
        super().__init__()
        self._path, self._hashed = path, hashed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        inner = {name: scope[name] for name in _GIVEN if name in scope}
        headers = [pair for pair in scope["headers"] if pair[0] not in (b"authorization", b"cookie")]
        inner |= {"path": self._path, "headers": headers, auth.SESSION_TOKEN: self._hashed}
        await scope["app"](inner, receive, send)


def _check_origin(request: Request) -> None:
    """SameSite does not tell ports apart. A browser's own word counts where a proxy has rewritten `Host`."""
    host, origin = request.headers.get("host"), request.headers.get("origin")
    if origin not in (f"http://{host}", f"https://{host}") and request.headers.get("sec-fetch-site") != "same-origin":
        message = "Only the console's own pages may send this (rule origin)."
        raise SkillcellError("forbidden", message, "Other clients send a bearer token to /v1.", rule="origin")


def _shown(token: Token) -> dict[str, Any]:
    return {"role": token.role if token.tenant else "operator", "name": token.name, "tenant": token.tenant}


class SignIn:
    def __init__(self, parts: Services) -> None:
        self._parts, self._sessions = parts, Sessions(parts)
        # Stacks on one host share a browser's cookies.
        self._cookie = "skillcell_" + parts.settings.installation.encode().hex()[:32]

    def _keys(self, request: Request) -> Keys:
        if request.method not in ("GET", "HEAD"):
            _check_origin(request)
        return Keys(request.cookies.get(self._cookie, ""), request.headers.get(CSRF_HEADER, ""))

    async def _token(self, request: Request, hashed: str | None) -> Token:
        await asyncio.to_thread(self._parts.ledger.sync)
        token = request.state.token = self._parts.ledger.catalog.authenticate(hashed)
        return token

    def _set_cookie(self, request: Request, response: Response, value: str, life_s: int) -> Response:
        # A load balancer ends TLS, so only the page knows that it is on https.
        secure = request.headers.get("origin", "").startswith("https://")
        response.set_cookie(
            self._cookie, value, life_s, path="/console", secure=secure, httponly=True, samesite="strict"
        )
        return response

    async def sign_in(self, request: Request) -> Response:
        """The CSRF value is given out this once: a server on another port gets the cookie, and must not learn it."""
        _check_origin(request)
        hashed = auth.credentials(request).hashed or ""
        token = await self._token(request, hashed)
        if token.role not in _ROLES:
            message = f"The console has no pages for the role {token.role} (rule role)."
            raise SkillcellError("forbidden", message, f"Its roles are {', '.join(_ROLES)}.", rule="role")
        keys = await asyncio.to_thread(self._sessions.start, token, hashed)
        return self._set_cookie(request, JSONResponse(_shown(token) | {"csrf": keys.csrf}), keys.cookie, LIFE_S)

    async def holder(self, request: Request) -> Response:
        session = await asyncio.to_thread(self._sessions.find, self._keys(request))
        return JSONResponse(_shown(await self._token(request, session.token_hash)))

    async def sign_out(self, request: Request) -> Response:
        await asyncio.to_thread(self._sessions.end, self._keys(request))
        return self._set_cookie(request, JSONResponse({"signed_out": True}), "", 0)

    async def api(self, request: Request) -> Response:
        session = await asyncio.to_thread(self._sessions.find, self._keys(request))
        return _Forward(f"/v1/{request.path_params['path']}", session.token_hash)
