"""Builds the ASGI application, and hands each part of it the services that it uses."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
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
from skillcell.dispatcher.http.dependencies import by_class
from skillcell.dispatcher.http.entrance import Entrance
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


class _Application(FastAPI):
    """FastAPI behind the `Entrance`, with a shorter path for `POST /v1/calls`."""

    def __init__(
        self, dispatcher: Dispatcher, entrance: Entrance, error_handler: errors.ErrorHandler, **options: Any
    ) -> None:
        handlers: Any = dict.fromkeys((*errors.EXPECTED, Exception), error_handler.handle)
        super().__init__(exception_handlers=handlers, **options)
        self._dispatcher = dispatcher
        self._entrance = entrance
        self._error_handler = error_handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await super().__call__(scope, receive, send)
        elif scope["method"] == "POST" and scope["path"] == "/v1/calls":
            await self._entrance.serve(self._call, scope, receive, send)
        else:
            await self._entrance.serve(super().__call__, scope, receive, send)

    async def _call(self, scope: Scope, receive: Receive, send: Send) -> None:
        """This route needs none of FastAPI's middleware or dependencies, and each would add to every call's time."""
        request = Request(scope, receive)
        try:
            response = await calls.call(request, self._dispatcher)
        except errors.EXPECTED as error:
            response = await self._error_handler.handle(request, error)
        except Exception as error:
            response = await self._error_handler.handle(request, error)
            await response(scope, receive, send)
            # The server logs it.
            raise
        await response(scope, receive, send)


def create_app(services: Services) -> FastAPI:
    settings, catalog = services.settings, services.ledger.catalog
    authenticator = Authenticator(services.ledger, services.ledger_sync)
    mcp = McpEndpoint(authenticator, catalog, settings)
    root_key = settings.root_key.get_secret_value()
    sessions = Sessions(
        services.redis, services.cipher, services.budgeted_events, root_key, catalog, services.health.now
    )
    sign_in = SignIn(authenticator, sessions, settings.installation)
    console = Console(sign_in)
    error_handler = errors.ErrorHandler(services.events, services.refusals)
    entrance = Entrance(
        services.traffic, authenticator, services.intake, error_handler, services.registry_tokens, sign_in.holder_of
    )

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        async with services.running(), mcp.running():
            yield

    app = _Application(
        services.dispatcher,
        entrance,
        error_handler,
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
