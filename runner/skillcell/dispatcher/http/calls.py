"""Routes for agents."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel
from pydantic_core import from_json, to_json

from skillcell import limits
from skillcell.contract import CallRequest, Envelope, SkillcellError
from skillcell.contract.audit import Receipt
from skillcell.core import documents
from skillcell.dispatcher.audit import receipts
from skillcell.dispatcher.calls.intake import RequestType
from skillcell.dispatcher.calls.results import Reply
from skillcell.dispatcher.http.auth import Agent, Anyone, Named, Wired, credentials, known_agent, note_read, reviewed
from skillcell.dispatcher.http.body import TooLargeError
from skillcell.dispatcher.identity import require_role
from skillcell.dispatcher.services import Services

router = APIRouter(prefix="/v1", tags=["calls"])

_ENVELOPES: dict[int | str, dict[str, Any]] = {status: {"model": Envelope} for status in (200, 202, "4XX")}


def respond(reply: Reply) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if reply.status == 401 else None
    if reply.status in (429, 503):
        headers = {"Retry-After": str(reply.retry_after_s or 1)}
    return Response(reply.body, reply.status, headers, "application/json")


async def reader(request: Request, model: type[RequestType]) -> Callable[[], RequestType]:
    """The body is parsed only once its sender is known, and its faults are refusals like any other."""
    body: bytes | SkillcellError
    try:
        body = await request.body()
    except TooLargeError as error:
        body = error.refusal

    def read() -> RequestType:
        if isinstance(body, SkillcellError):
            raise body
        try:
            fields = from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
        except ValueError as error:
            hint = 'Send UTF-8 JSON such as {"skill": "name", "args": {}}, nested at most 200 deep.'
            raise SkillcellError("invalid_request", f"The request is not valid JSON: {error}.", hint) from error
        if isinstance(fields, dict):
            if (key := request.headers.get("idempotency-key")) is not None:
                fields["idempotency_key"] = key
            fields.setdefault("traceparent", request.headers.get("traceparent"))
        return documents.validate(model, fields, "The request", "invalid_request")

    return read


def documented(model: type[BaseModel]) -> dict[str, Any]:
    """For a route that reads its own body. Its parts are written out, having no place among the components."""
    schema = model.model_json_schema()
    parts = schema.pop("$defs", {})
    text = to_json(schema)
    for name, part in parts.items():
        text = text.replace(b'{"$ref":"#/$defs/%b"}' % name.encode(), to_json(part))
    content = {"application/json": {"schema": from_json(text)}}
    return {"security": [{"bearer": []}], "requestBody": {"required": True, "content": content}}


@router.post("/calls", responses=_ENVELOPES, openapi_extra=documented(CallRequest))
async def call(request: Request) -> Response:
    """Calls a skill, and waits up to `wait_s` for its envelope."""
    parts: Services = request.app.state.parts
    return respond(await parts.dispatcher.call(credentials(request), await reader(request, CallRequest)))


@router.get("/calls/{call_id}", responses=_ENVELOPES)
async def fetch(
    parts: Wired, caller: Agent, call_id: str, wait_s: Annotated[float, Query(ge=0, le=limits.WAIT_S)] = 0
) -> Response:
    """A call's envelope as it stands, after waiting up to `wait_s` for its end."""
    return respond(await parts.results.fetch(caller.tenant, caller.agent, call_id, wait_s))


@router.get("/calls/{call_id}/receipt", response_model_exclude_none=True)
def receipt(
    request: Request, parts: Wired, token: Anyone, call_id: str, tenant: Named = None, contents: bool = False
) -> Receipt:
    """A proof of a call, for its agent or a reviewer. With `contents`, also the input and envelope that were hashed."""
    agent = known_agent(request, parts, token).agent if token.role == "agent" else None
    owner = parts.ledger.catalog.tenant_for(token, tenant) if agent else reviewed(request, parts, token, tenant)
    if contents and not agent:
        require_role(token, "admin")
        note_read(request, parts, token, owner)
    parts.appender.flush(owner)
    return receipts.receipt(parts.audit, parts.cipher, owner, call_id, contents, agent)


@router.post("/calls/{call_id}/cancel", responses=_ENVELOPES)
async def cancel(parts: Wired, caller: Agent, call_id: str) -> Response:
    """Ends a call that waits or runs. One that has ended keeps its envelope."""
    return respond(await parts.results.cancel(caller, call_id))
