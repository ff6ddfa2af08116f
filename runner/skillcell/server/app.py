"""The ASGI application."""

from importlib.metadata import version

from fastapi import FastAPI, Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from skillcell.server import (
    admin,
    audit,
    calls,
    console,
    errors,
    files,
    health,
    plans,
    policy,
    registry,
    releases,
    search,
    sharing,
    skills,
    tenants,
    usage,
)
from skillcell.server.body import capped
from skillcell.server.mcp import Mcp
from skillcell.server.parts import Parts

_ROUTED = (
    calls,
    plans,
    skills,
    files,
    admin,
    releases,
    sharing,
    tenants,
    usage,
    policy,
    audit,
    search,
    registry,
    health,
)


class _App(FastAPI):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A call goes straight to its route, which needs none of the framework's layers."""
        receive = capped(scope, receive)
        if (scope.get("method"), scope.get("path")) != ("POST", "/v1/calls"):
            await super().__call__(scope, receive, send)
            return
        request = Request({**scope, "app": self}, receive)
        try:
            response = await calls.call(request)
        except Exception as error:
            await (await errors.handle(request, error))(scope, receive, send)
            if not isinstance(error, errors.EXPECTED):
                raise
        else:
            await response(scope, receive, send)


def create_app(parts: Parts) -> FastAPI:
    mcp = Mcp(parts)
    # FastAPI's documentation pages load scripts from another host.
    app = _App(title="Skillcell", version=version("skillcell"), lifespan=mcp.running, docs_url=None, redoc_url=None)
    app.state.parts = parts
    for module in _ROUTED:
        app.include_router(module.router)
    app.router.routes.append(Route("/mcp", mcp))
    console.install(app, parts)
    errors.install(app)
    return app
