"""The ASGI application."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI
from rq import Queue, Worker
from starlette.routing import Route

from skillcell.calls.scripts import QUEUE
from skillcell.contract import SkillcellError
from skillcell.server import (
    admin,
    audit,
    calls,
    errors,
    files,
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
from skillcell.server.auth import Wired
from skillcell.server.body import BodyCap
from skillcell.server.mcp import Mcp
from skillcell.server.parts import Parts

health = APIRouter(tags=["health"])


@health.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@health.get("/readyz")
def ready(parts: Wired) -> dict[str, Any]:
    """Whether a call could run now: Redis answers, the trust data is sound and a worker is registered."""
    parts.health.check()
    parts.ledger.sync()
    queue = Queue(QUEUE, connection=parts.redis)
    if not Worker.count(queue=queue):
        raise SkillcellError("unavailable", "No worker is registered.", "Start one, or see its log.")
    return {"status": "ok"}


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
    app.include_router(health)
    app.router.routes.append(Route("/mcp", mcp))
    errors.install(app)
    app.add_middleware(BodyCap)
    return app
