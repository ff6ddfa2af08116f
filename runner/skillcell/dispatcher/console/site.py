"""Everything under /console: its routes, its files, and the headers that every answer has."""

import hashlib
from pathlib import Path

from fastapi import FastAPI
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from skillcell.dispatcher.console.sign_in import SignIn
from skillcell.dispatcher.services import Services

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


class _Console:
    def __init__(self, parts: Services) -> None:
        # Read once, so that no request's path reaches the disk.
        self._files = {
            f"/{path.relative_to(_STATIC).as_posix()}": (path.read_bytes(), _TYPES[path.suffix])
            for path in _STATIC.rglob("*")
            if path.suffix in _TYPES
        }
        sign_in = SignIn(parts)
        routes = [
            Route("/console/api/v1/{path:path}", sign_in.api, methods=["GET", "POST", "PUT", "DELETE"]),
            Route("/console/session", sign_in.sign_in, methods=["POST"]),
            Route("/console/session", sign_in.holder, methods=["GET"]),
            Route("/console/session", sign_in.sign_out, methods=["DELETE"]),
            Route("/console{file:path}", self._file),
        ]
        self._router = Router(routes, redirect_slashes=False)

    async def _file(self, request: Request) -> Response:
        name = request.path_params["file"]
        if not (found := self._files.get("/index.html" if name in ("", "/") else name)):
            raise HTTPException(404)
        content, type = found
        # Asked for again on each load, so that no page outlives an upgrade.
        headers = {"ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"', "Cache-Control": "no-cache"}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        await self._router(scope, receive, guarded)


def install(app: FastAPI, parts: Services) -> None:
    """One route, after the API's and outside its document, so that no other request pays for the console."""
    app.router.routes.append(Route("/console{rest:path}", _Console(parts), include_in_schema=False))
