"""Turns every failure into the same JSON, and audits every refused request."""

from contextlib import suppress

import redis
import structlog
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic_core import to_json
from sqlalchemy.exc import SQLAlchemyError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from skillcell.contract import SkillcellError
from skillcell.contract.errors import shorten
from skillcell.contract.names import SYSTEM
from skillcell.contract.service import ErrorResponse
from skillcell.core import documents
from skillcell.core.catalog.entries import Token
from skillcell.core.catalog.state import RefusedTokenError
from skillcell.core.events.stream import EventWriter
from skillcell.core.events.types import RequestRefused
from skillcell.core.redis_store import connection
from skillcell.dispatcher.calls.results import Reply
from skillcell.dispatcher.http.body import TooLargeError
from skillcell.dispatcher.http.responses import respond
from skillcell.dispatcher.traffic.exchange import in_thread
from skillcell.dispatcher.traffic.refusals import RefusalCounts

# Any other exception is a bug. It gets the same JSON, and is then raised again so that its traceback is logged.
EXPECTED = (SkillcellError, RequestValidationError, HTTPException, redis.RedisError, SQLAlchemyError, ClientDisconnect)
_HTTP_CODES = {401: "unauthenticated", 404: "not_found"}

log = structlog.get_logger()


class ErrorHandler:
    """Answers a request whose handling raised an exception."""

    def __init__(self, events: EventWriter, refusals: RefusalCounts) -> None:
        self._events = events
        self._refusals = refusals

    async def handle(self, request: Request, error: Exception) -> Response:
        refusal = _translate(error, hide_input="/secrets" in request.scope["path"])
        if refusal.status < 500:
            # The request is refused even if that cannot be recorded.
            with suppress(redis.RedisError):
                await self._audit(request, refusal)
        body = ErrorResponse(status="error", result_summary=refusal.error.message, error=refusal.error)
        return respond(Reply(to_json(body), refusal.status, refusal.error.retry_after_s))

    async def _audit(self, request: Request, refusal: SkillcellError) -> None:
        token = refusal.token if isinstance(refusal, RefusedTokenError) else getattr(request.state, "token", None)
        if token is None and refusal.status not in (401, 403):
            return
        tenant = _log_for(request, token)
        actor = token.actor if token else None
        refused = RequestRefused(
            request=shorten(f"{request.method} {request.scope['path']!a}".replace("'", "")),
            outcome=refusal.error.code,
            rule=refusal.error.rule,
        )
        if not self._refusals.may_log(tenant, token, refused):
            self._refusals.count(tenant, token, refused)
            return
        log.info(
            "request refused",
            tenant=tenant,
            actor=actor,
            request=refused.request,
            outcome=refused.outcome,
            rule=refused.rule,
        )
        await in_thread(self._events.record, tenant, refused, to_json({"error": refusal.error}), actor=actor)


def _log_for(request: Request, token: Token | None) -> str:
    """The tenant whose log gets the refusal. For an operator, that is the tenant that the request was about."""
    if token is None:
        return SYSTEM
    return token.tenant or getattr(request.state, "tenant", SYSTEM)


def _translate(error: Exception, hide_input: bool) -> SkillcellError:
    match error:
        case SkillcellError():
            return error
        case TooLargeError():
            return error.refusal
        case RequestValidationError():
            problems = list(error.errors())
            if hide_input:
                # The message quotes the input and goes into the audit log, where a secret must not.
                problems = [problem | {"input": "(hidden)"} for problem in problems]
            return documents.explain(problems, "The request", "invalid_request")
        case HTTPException():
            code = _HTTP_CODES.get(error.status_code, "invalid_request")
            refusal = SkillcellError(code, f"{error.detail}.", "/openapi.json describes every route.")
            refusal.status = error.status_code
            return refusal
        case redis.RedisError():
            return connection.unavailable(error)
        case SQLAlchemyError():
            return SkillcellError("unavailable", "The audit database does not answer.", "Try again shortly.")
        case ClientDisconnect():
            return SkillcellError("invalid_request", "The request ended early.")
    return SkillcellError("internal_error", "The dispatcher failed.", "Its log has the cause.")
