"""Routes by which an agent makes, fetches and cancels calls."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from skillcell import limits
from skillcell.contract import CallRequest, Envelope, SkillcellError
from skillcell.contract.audit import Receipt
from skillcell.contract.service import ErrorResponse
from skillcell.core.catalog.state import Catalog
from skillcell.dispatcher.audit.receipts import CallHistory
from skillcell.dispatcher.calls.dispatcher import Dispatcher
from skillcell.dispatcher.calls.intake import RequestType
from skillcell.dispatcher.calls.request_body import RequestBody
from skillcell.dispatcher.calls.results import Results
from skillcell.dispatcher.http.auth import (
    AgentCaller,
    AnyToken,
    TenantQuery,
    agent_caller,
    credentials_of,
    record_read,
    reviewer_tenant,
)
from skillcell.dispatcher.http.blocking import FairRoute
from skillcell.dispatcher.http.body import TooLargeError
from skillcell.dispatcher.http.dependencies import Inject
from skillcell.dispatcher.http.responses import envelopes, failures, reads_own_body, respond
from skillcell.dispatcher.identity import require_role

router = APIRouter(prefix="/v1", tags=["calls"], route_class=FairRoute)

WaitSeconds = Annotated[float, Query(ge=0, le=limits.WAIT_S)]


async def deferred_parser(request: Request, model: type[RequestType]) -> Callable[[], RequestType]:
    """Reads the body now, and returns the function that parses it.

    The dispatcher calls that after it has authenticated the sender. So a stranger causes no parsing, and a bad body is
    refused and audited like any other bad call.
    """
    body: bytes | SkillcellError
    try:
        body = await request.body()
    except TooLargeError as error:
        body = error.refusal
    return RequestBody(model, body, request.headers.get("idempotency-key"), request.headers.get("traceparent"))


# `app.py` calls this function directly, so a dependency that is added here would not be resolved.
@router.post(
    "/calls",
    responses=envelopes(Envelope) | failures(Envelope | ErrorResponse),
    openapi_extra=reads_own_body(CallRequest),
)
async def call(request: Request, dispatcher: Inject[Dispatcher]) -> Response:
    """Calls a skill, and waits up to `wait_s` for its envelope."""
    return respond(await dispatcher.call(credentials_of(request), await deferred_parser(request, CallRequest)))


@router.get("/calls/{call_id}", responses=envelopes(Envelope))
async def fetch(caller: AgentCaller, results: Inject[Results], call_id: str, wait_s: WaitSeconds = 0) -> Response:
    """A call's envelope, after waiting up to `wait_s` for the call to end."""
    return respond(await results.fetch(caller.tenant, caller.agent, call_id, wait_s))


@router.get("/calls/{call_id}/receipt", response_model_exclude_none=True)
def receipt(
    request: Request,
    token: AnyToken,
    catalog: Inject[Catalog],
    history: Inject[CallHistory],
    call_id: str,
    named: TenantQuery = None,
    contents: bool = False,
) -> Receipt:
    """A proof of a call, for its agent or a reviewer. With `contents`, also the input and envelope that were hashed."""
    if token.role == "agent":
        agent = agent_caller(request, token).agent
        return history.receipt(catalog.tenant_for(token, named), call_id, contents, agent)
    tenant = reviewer_tenant(request, token, named)
    if contents:
        require_role(token, "admin")
        record_read(request, token, tenant)
    return history.receipt(tenant, call_id, contents)


@router.post("/calls/{call_id}/cancel", responses=envelopes(Envelope))
async def cancel(caller: AgentCaller, results: Inject[Results], call_id: str) -> Response:
    """Ends a call that waits or runs. One that has ended keeps its envelope."""
    return respond(await results.cancel(caller, call_id))
