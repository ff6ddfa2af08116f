"""Routes by which an agent runs plans, and reports what its model chose."""

from fastapi import APIRouter, Request, Response

from skillcell.contract.confirmations import ChoiceRecorded
from skillcell.contract.plans import ModelChoice, PlanEnvelope, PlanRequest
from skillcell.contract.service import ErrorResponse
from skillcell.core.events.types import ModelChose
from skillcell.dispatcher.calls.results import Results
from skillcell.dispatcher.http.auth import AgentCaller, credentials_of
from skillcell.dispatcher.http.blocking import FairRoute
from skillcell.dispatcher.http.calls import WaitSeconds, deferred_parser
from skillcell.dispatcher.http.dependencies import Inject
from skillcell.dispatcher.http.responses import envelopes, failures, reads_own_body, respond
from skillcell.dispatcher.plans.planner import Planner
from skillcell.dispatcher.plans.views import PlanViews
from skillcell.dispatcher.traffic.event_budget import BudgetedEvents

router = APIRouter(prefix="/v1", tags=["plans"], route_class=FairRoute)


@router.post(
    "/plans",
    responses=envelopes(PlanEnvelope) | failures(PlanEnvelope | ErrorResponse),
    openapi_extra=reads_own_body(PlanRequest),
)
async def submit(request: Request, planner: Inject[Planner]) -> Response:
    """Checks every step of a plan, runs it, and waits up to `wait_s` for its end."""
    return respond(
        await planner.submit(credentials_of(request), await deferred_parser(request, PlanRequest), as_plan=True)
    )


@router.get("/plans/{plan_id}", responses=envelopes(PlanEnvelope))
async def fetch(
    caller: AgentCaller,
    results: Inject[Results],
    views: Inject[PlanViews],
    plan_id: str,
    wait_s: WaitSeconds = 0,
) -> Response:
    """A plan's envelope, after waiting up to `wait_s` for the plan to end."""
    return respond(await views.of(caller, await results.fetch(caller.tenant, caller.agent, plan_id, wait_s)))


@router.post("/plans/{plan_id}/cancel", responses=envelopes(PlanEnvelope))
async def cancel(caller: AgentCaller, results: Inject[Results], views: Inject[PlanViews], plan_id: str) -> Response:
    """Cancels the steps under way, and starts no more."""
    return respond(await views.of(caller, await results.cancel(caller, plan_id)))


@router.post("/choices")
def record_choice(caller: AgentCaller, events: Inject[BudgetedEvents], choice: ModelChoice) -> ChoiceRecorded:
    """Adds what the agent's model chose to a trace."""
    chose = ModelChose(model=choice.model, attempt=choice.attempt, action=choice.action, skills=choice.skills)
    events.record(caller.tenant, chose, actor=caller.actor, agent=caller.agent, trace_id=choice.trace_id)
    return ChoiceRecorded(recorded=True)
