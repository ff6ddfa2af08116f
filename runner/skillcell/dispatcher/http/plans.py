"""Routes for plans."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic_core import from_json, to_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.plans import ModelChoice, PlanEnvelope, PlanRequest
from skillcell.core.events.types import ModelChose
from skillcell.dispatcher.calls.results import Reply
from skillcell.dispatcher.http.auth import Agent, Wired, credentials
from skillcell.dispatcher.http.calls import documented, reader, respond
from skillcell.dispatcher.services import Services

router = APIRouter(prefix="/v1", tags=["plans"])

_ENVELOPES: dict[int | str, dict[str, Any]] = {status: {"model": PlanEnvelope} for status in (200, 202, "4XX")}


async def _respond(parts: Services, reply: Reply) -> Response:
    """A plan is stored as a call whose data is its steps."""
    call = from_json(reply.body)
    if call["digest"]:
        raise SkillcellError("not_found", "That is the id of a call, not of a plan.", "Use /v1/calls.")
    steps = await asyncio.to_thread(parts.progress.steps_of, call["call_id"]) if reply.status == 202 else call["data"]
    shared = {name: call[name] for name in ("status", "result_summary", "error", "dry_run")}
    return respond(
        Reply(to_json({"plan_id": call["call_id"], **shared, "steps": steps or {}}), reply.status, reply.retry_after_s)
    )


@router.post("/plans", responses=_ENVELOPES, openapi_extra=documented(PlanRequest))
async def submit(request: Request) -> Response:
    """Checks a plan whole, runs it, and waits up to `wait_s` for its end."""
    parts: Services = request.app.state.parts
    return await _respond(parts, await parts.planner.submit(credentials(request), await reader(request, PlanRequest)))


@router.get("/plans/{plan_id}", responses=_ENVELOPES)
async def fetch(
    parts: Wired, caller: Agent, plan_id: str, wait_s: Annotated[float, Query(ge=0, le=limits.WAIT_S)] = 0
) -> Response:
    return await _respond(parts, await parts.results.fetch(caller.tenant, caller.agent, plan_id, wait_s))


@router.post("/plans/{plan_id}/cancel", responses=_ENVELOPES)
async def cancel(parts: Wired, caller: Agent, plan_id: str) -> Response:
    """Cancels the steps under way, and starts no more."""
    return await _respond(parts, await parts.results.cancel(caller, plan_id))


@router.post("/choices")
def record_choice(parts: Wired, caller: Agent, choice: ModelChoice) -> dict[str, bool]:
    """Adds what the agent's model chose to a trace."""
    chose = ModelChose(model=choice.model, attempt=choice.attempt, action=choice.action, skills=choice.skills)
    parts.events.record(caller.tenant, chose, actor=caller.actor, agent=caller.agent, trace_id=choice.trace_id)
    return {"recorded": True}
