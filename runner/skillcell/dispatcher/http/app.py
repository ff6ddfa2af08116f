"""Builds the ASGI application, and hands each part of it the services that it uses."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from skillcell.dispatcher.calls.dispatcher import Dispatcher
from skillcell.dispatcher.console.sessions import Sessions
from skillcell.dispatcher.console.sign_in import SignIn
from skillcell.dispatcher.console.site import Console
from skillcell.dispatcher.http import (
    admin,
    approvals,
    audit,
    calls,
    errors,
    files,
    health,
    plans,
    policy,
    registry,
    releases,
    search,
    secrets,
    sharing,
    skills,
    tenants,
    usage,
)
from skillcell.dispatcher.http.auth import Authenticator
from skillcell.dispatcher.http.body import limit_size
from skillcell.dispatcher.http.dependencies import by_class
from skillcell.dispatcher.http.mcp import McpEndpoint
from skillcell.dispatcher.http.responses import failures
from skillcell.dispatcher.services import Services

# A request is matched against the routes in this order, so those that agents use come first.
_ROUTE_MODULES = (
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
    secrets,
    approvals,
    audit,
    search,
    registry,
    health,
)
# FastAPI parses these routes' bodies before it runs their dependencies, and a stranger must not cause that work.
_AUTHENTICATED_BEFORE_ROUTING = ("/v1/admin/", "/v1/choices")


class _Application(FastAPI):
    """FastAPI, with a limit on the size of bodies and a shorter path for `POST /v1/calls`."""

    def __init__(
        self, dispatcher: Dispatcher, authenticator: Authenticator, error_handler: errors.ErrorHandler, **options: Any
    ) -> None:
        handlers: Any = dict.fromkeys((*errors.EXPECTED, Exception), error_handler.handle)
        super().__init__(exception_handlers=handlers, **options)
        self._dispatcher = dispatcher
        self._authenticator = authenticator
        self._error_handler = error_handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        receive = limit_size(scope, receive)
        if scope["type"] == "http" and scope["method"] != "GET":
            request = Request(scope, receive)
            try:
                response = await self._before_routing(request)
            except errors.EXPECTED as error:
                response = await self._error_handler.handle(request, error)
            except Exception as error:
                response = await self._error_handler.handle(request, error)
                await response(scope, receive, send)
                # The server logs it.
                raise
            if response is not None:
                await response(scope, receive, send)
                return
        await super().__call__(scope, receive, send)

    async def _before_routing(self, request: Request) -> Response | None:
        """Returns the response, or None if the request goes on to the router."""
        path = request.scope["path"]
        if request.method == "POST" and path == "/v1/calls":
            # This route needs none of FastAPI's middleware or dependencies, and each would add to every call's time.
            return await calls.call(request, self._dispatcher)
        if path.startswith(_AUTHENTICATED_BEFORE_ROUTING):
            await self._authenticator.authenticate(request)
        return None


def create_app(services: Services) -> FastAPI:
    settings, catalog = services.settings, services.ledger.catalog
    authenticator = Authenticator(services.ledger)
    mcp = McpEndpoint(authenticator, catalog, settings)
    root_key = settings.root_key.get_secret_value()
    sessions = Sessions(services.redis, services.cipher, root_key, catalog, services.health.now)
    console = Console(SignIn(authenticator, sessions, settings.installation))

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        async with services.running(), mcp.running():
            yield

    app = _Application(
        services.dispatcher,
        authenticator,
        errors.ErrorHandler(services.events, services.anonymous_events),
        title="Skillcell",
        version=version("skillcell"),
        lifespan=lifespan,
        responses=failures(),
        # FastAPI's documentation pages would load scripts from another host.
        docs_url=None,
        redoc_url=None,
    )
    app.state.injectable = by_class([*vars(services).values(), catalog, authenticator])
    for module in _ROUTE_MODULES:
        app.include_router(module.router)
    # These come last and route their own requests, so that they add nothing to the cost of the API's.
    app.router.routes.append(Route("/mcp", mcp))
    app.router.routes.append(Route("/console{rest:path}", console))
    return app
