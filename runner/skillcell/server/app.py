"""The ASGI application."""

from importlib.metadata import version

from fastapi import FastAPI
from starlette.routing import Route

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
from skillcell.server.body import BodyCap
from skillcell.server.mcp import Mcp
from skillcell.server.parts import Parts


def create_app(parts: Parts) -> FastAPI:
    mcp = Mcp(parts)
    # FastAPI's documentation pages load scripts from another host.
    app = FastAPI(title="Skillcell", version=version("skillcell"), lifespan=mcp.running, docs_url=None, redoc_url=None)
    app.state.parts = parts
    for module in (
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
    ):
        app.include_router(module.router)
    app.include_router(health.router)
    app.router.routes.append(Route("/mcp", mcp))
    console.install(app, parts)
    errors.install(app)
    app.add_middleware(BodyCap)
    return app
