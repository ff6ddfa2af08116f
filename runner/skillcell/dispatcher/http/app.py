"""The ASGI application."""

from importlib.metadata import version

from fastapi import FastAPI, Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from skillcell.dispatcher import console
from skillcell.dispatcher.http import (
    admin,
    audit,
    auth,
    calls,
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
from skillcell.dispatcher.http.body import capped
from skillcell.dispatcher.http.mcp import Mcp
from skillcell.dispatcher.services import Services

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
# FastAPI parses these routes' bodies before it runs their dependencies, and a stranger must not cause that work.
_PARSED_FIRST = ("/v1/admin/", "/v1/choices")


class _App(FastAPI):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        receive, answer = capped(scope, receive), None
        if scope.get("method") not in (None, "GET"):
            request = Request({**scope, "app": self}, receive)
            try:
                # A call goes straight to its route, which needs none of the framework's layers.
                if (scope["method"], scope["path"]) == ("POST", "/v1/calls"):
                    answer = await calls.call(request)
                elif scope["path"].startswith(_PARSED_FIRST):
                    await auth.authenticate(request, self.state.parts)
            except Exception as error:
                await (await errors.handle(request, error))(scope, receive, send)
                if isinstance(error, errors.EXPECTED):
                    return
                raise
        await (answer or super().__call__)(scope, receive, send)


def create_app(parts: Services) -> FastAPI:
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
