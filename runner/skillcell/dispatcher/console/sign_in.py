"""Signs in and out, and forwards a session's requests to the API."""

from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from skillcell.contract import SkillcellError
from skillcell.core.catalog.entries import Token
from skillcell.dispatcher.console.sessions import LIFE_S, ConsoleSession, Sessions, SessionSecrets, session_ended
from skillcell.dispatcher.http.auth import SESSION_TOKEN, Authenticator, credentials_of
from skillcell.dispatcher.http.entrance import EXCHANGE
from skillcell.dispatcher.identity import Credentials
from skillcell.dispatcher.traffic.exchange import in_thread
from skillcell.dispatcher.traffic.holder import Holder

CSRF_HEADER = "skillcell-csrf"
_ROLES = ("agent", "admin", "approver", "auditor")
# The keys of an ASGI scope that the server sets. The router adds others, which describe the console's own route.
_SERVER_KEYS = ("type", "asgi", "http_version", "method", "scheme", "query_string", "client", "server")


class _Forward(Response):
    """A response that sends the request through the application again, at its path in the API."""

    def __init__(self, path: str, hashed: str) -> None:
        super().__init__()
        self._path = path
        self._hashed = hashed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        inner = {name: scope[name] for name in _SERVER_KEYS if name in scope}
        headers = [pair for pair in scope["headers"] if pair[0] not in (b"authorization", b"cookie")]
        inner |= {"path": self._path, "headers": headers, SESSION_TOKEN: self._hashed, EXCHANGE: scope[EXCHANGE]}
        await scope["app"](inner, receive, send)


def _check_origin(request: Request) -> None:
    """A SameSite cookie is also sent by pages on other ports of this host, so the origin is checked as well.

    Behind a proxy that rewrites `Host` the two do not match, and then the browser's `Sec-Fetch-Site` decides.
    """
    host, origin = request.headers.get("host"), request.headers.get("origin")
    if origin not in (f"http://{host}", f"https://{host}") and request.headers.get("sec-fetch-site") != "same-origin":
        message = "Only the console's own pages may send this (rule origin)."
        raise SkillcellError("forbidden", message, "Other clients send a bearer token to /v1.", rule="origin")


def _account(token: Token) -> dict[str, Any]:
    return {"role": token.role if token.tenant else "operator", "name": token.name, "tenant": token.tenant}


class SignIn:
    """The handlers of /console/session and /console/api."""

    def __init__(self, authenticator: Authenticator, sessions: Sessions, installation: str) -> None:
        self._authenticator = authenticator
        self._sessions = sessions
        # Installations on different ports of one host share a browser's cookies, so each needs its own name.
        self._cookie = "skillcell_" + installation.encode().hex()[:32]

    def holder_of(self, request: Request) -> Holder | None:
        """Whose session this is, if this dispatcher has seen it. That only decides whose line it waits in."""
        token = self._sessions.remembered_token(request.cookies.get(self._cookie, ""))
        return Holder.of(token) if token else None

    async def _session(self, request: Request) -> ConsoleSession:
        presented = self._secrets(request)
        if not presented.cookie:
            raise session_ended()
        return await in_thread(self._sessions.find, presented)

    def _secrets(self, request: Request) -> SessionSecrets:
        if request.method not in ("GET", "HEAD"):
            _check_origin(request)
        return SessionSecrets(request.cookies.get(self._cookie, ""), request.headers.get(CSRF_HEADER, ""))

    def _set_cookie(self, request: Request, response: Response, value: str, life_s: int) -> Response:
        # TLS ends at a load balancer, so only the page's origin shows whether the browser uses HTTPS.
        secure = request.headers.get("origin", "").startswith("https://")
        response.set_cookie(
            self._cookie, value, life_s, path="/console", secure=secure, httponly=True, samesite="strict"
        )
        return response

    async def sign_in(self, request: Request) -> Response:
        """Only this response has the CSRF value. A server on another port gets the cookie, and must not learn both."""
        _check_origin(request)
        token = await self._authenticator.authenticate(request)
        if token.role not in _ROLES:
            message = f"The console has no pages for the role {token.role} (rule role)."
            raise SkillcellError("forbidden", message, f"Its roles are {', '.join(_ROLES)}.", rule="role")
        issued = await in_thread(self._sessions.start, token, credentials_of(request).hashed or "")
        return self._set_cookie(request, JSONResponse(_account(token) | {"csrf": issued.csrf}), issued.cookie, LIFE_S)

    async def signed_in_as(self, request: Request) -> Response:
        session = await self._session(request)
        token = await self._authenticator.authenticate(request, Credentials(session.token_hash))
        return JSONResponse(_account(token))

    async def sign_out(self, request: Request) -> Response:
        await in_thread(self._sessions.end, self._secrets(request))
        return self._set_cookie(request, JSONResponse({"signed_out": True}), "", 0)

    async def api(self, request: Request) -> Response:
        session = await self._session(request)
        return _Forward(f"/v1/{request.path_params['path']}", session.token_hash)
