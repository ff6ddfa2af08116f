"""Everything under /console: its routes, its files, and the headers that every response has."""

import hashlib
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from skillcell.dispatcher.console.sign_in import SignIn

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_STATIC = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class Console:
    """The ASGI application under /console. It is no part of the API, so OpenAPI does not describe it."""

    def __init__(self, sign_in: SignIn) -> None:
        # The files are read once, so that no path from a request is ever opened.
        self._files = {
            f"/{path.relative_to(_STATIC).as_posix()}": (path.read_bytes(), _TYPES[path.suffix])
            for path in _STATIC.rglob("*")
            if path.suffix in _TYPES
        }
        routes = [
            Route("/console/api/v1/{path:path}", sign_in.api, methods=["GET", "POST", "PUT", "DELETE"]),
            Route("/console/session", sign_in.sign_in, methods=["POST"]),
            Route("/console/session", sign_in.signed_in_as, methods=["GET"]),
            Route("/console/session", sign_in.sign_out, methods=["DELETE"]),
            Route("/console{file:path}", self._file),
        ]
        self._router = Router(routes, redirect_slashes=False)

    async def _file(self, request: Request) -> Response:
        name = request.path_params["file"]
        if not (found := self._files.get("/index.html" if name in ("", "/") else name)):
            raise HTTPException(404)
        content, media_type = found
        # The browser must revalidate on each load, so that it never runs old scripts after an upgrade.
        headers = {"ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"', "Cache-Control": "no-cache"}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        await self._router(scope, receive, send_with_headers)
