"""Routes by which an agent runs plans, and reports what its model chose."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic_core import from_json, to_json

from skillcell.contract import SkillcellError
from skillcell.contract.confirmations import ChoiceRecorded
from skillcell.contract.plans import ModelChoice, PlanEnvelope, PlanRequest
from skillcell.contract.service import ErrorResponse
from skillcell.core.events.types import ModelChose
from skillcell.dispatcher.calls.results import Reply, Results
from skillcell.dispatcher.http.auth import AgentCaller, credentials_of
from skillcell.dispatcher.http.blocking import FairRoute
from skillcell.dispatcher.http.calls import WaitSeconds, deferred_parser
from skillcell.dispatcher.http.dependencies import Inject
from skillcell.dispatcher.http.responses import envelopes, failures, reads_own_body, respond
from skillcell.dispatcher.plans.planner import Planner
from skillcell.dispatcher.plans.progress import PlanProgress
from skillcell.dispatcher.traffic.event_budget import BudgetedEvents
from skillcell.dispatcher.traffic.exchange import in_thread

router = APIRouter(prefix="/v1", tags=["plans"], route_class=FairRoute)


async def _respond_as_plan(progress: PlanProgress, reply: Reply) -> Response:
    """A plan's result is stored in a call's envelope, with its steps as the data. This makes a `PlanEnvelope` of it."""
    stored = from_json(reply.body)
    if stored["digest"]:
        raise SkillcellError("not_found", "That is the id of a call, not of a plan.", "Use /v1/calls.")
    if reply.status == 202:
        steps = await in_thread(progress.steps_of, stored["call_id"])
    else:
        steps = stored["data"] or {}
    return plan_response(reply, stored, steps)


def plan_response(reply: Reply, stored: dict[str, Any], steps: object) -> Response:
    """`stored` is the body of `reply`, parsed."""
    shared = {name: stored[name] for name in ("status", "result_summary", "error", "dry_run")}
    body = to_json({"plan_id": stored["call_id"], **shared, "steps": steps})
    return respond(Reply(body, reply.status, reply.retry_after_s))


@router.post(
    "/plans",
    responses=envelopes(PlanEnvelope) | failures(PlanEnvelope | ErrorResponse),
    openapi_extra=reads_own_body(PlanRequest),
)
async def submit(request: Request, planner: Inject[Planner], progress: Inject[PlanProgress]) -> Response:
    """Checks every step of a plan, runs it, and waits up to `wait_s` for its end."""
    reply = await planner.submit(credentials_of(request), await deferred_parser(request, PlanRequest))
    return await _respond_as_plan(progress, reply)


@router.get("/plans/{plan_id}", responses=envelopes(PlanEnvelope))
async def fetch(
    caller: AgentCaller,
    results: Inject[Results],
    progress: Inject[PlanProgress],
    plan_id: str,
    wait_s: WaitSeconds = 0,
) -> Response:
    """A plan's envelope, after waiting up to `wait_s` for the plan to end."""
    return await _respond_as_plan(progress, await results.fetch(caller.tenant, caller.agent, plan_id, wait_s))


@router.post("/plans/{plan_id}/cancel", responses=envelopes(PlanEnvelope))
async def cancel(
    caller: AgentCaller, results: Inject[Results], progress: Inject[PlanProgress], plan_id: str
) -> Response:
    """Cancels the steps under way, and starts no more."""
    return await _respond_as_plan(progress, await results.cancel(caller, plan_id))


@router.post("/choices")
def record_choice(caller: AgentCaller, events: Inject[BudgetedEvents], choice: ModelChoice) -> ChoiceRecorded:
    """Adds what the agent's model chose to a trace."""
    chose = ModelChose(model=choice.model, attempt=choice.attempt, action=choice.action, skills=choice.skills)
    events.record(caller.tenant, chose, actor=caller.actor, agent=caller.agent, trace_id=choice.trace_id)
    return ChoiceRecorded(recorded=True)
