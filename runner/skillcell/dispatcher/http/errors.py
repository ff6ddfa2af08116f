"""Every failure leaves as the same JSON, and every refused request is audited."""

import asyncio
from contextlib import suppress

import redis
import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic_core import to_json
from sqlalchemy.exc import SQLAlchemyError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from skillcell.contract import SkillcellError
from skillcell.contract.errors import shorten
from skillcell.contract.names import SYSTEM
from skillcell.core import documents
from skillcell.core.catalog.state import RefusedTokenError
from skillcell.core.events.types import RequestRefused
from skillcell.core.redis_store import connection
from skillcell.dispatcher.calls.results import Reply
from skillcell.dispatcher.http.body import TooLargeError
from skillcell.dispatcher.http.calls import respond
from skillcell.dispatcher.services import Services

_HTTP_CODES = {401: "unauthenticated", 404: "not_found"}

log = structlog.get_logger()


EXPECTED = (SkillcellError, RequestValidationError, HTTPException, redis.RedisError, SQLAlchemyError, ClientDisconnect)


def install(app: FastAPI) -> None:
    for kind in (*EXPECTED, Exception):
        app.add_exception_handler(kind, handle)


def _refusal(error: Exception, private: bool) -> SkillcellError:
    match error:
        case SkillcellError():
            return error
        case TooLargeError():
            return error.refusal
        case RequestValidationError():
            # A body may hold a secret, and this message is audited.
            errors = [one | {"input": "(hidden)"} if private else one for one in error.errors()]
            return documents.explain(errors, "The request", "invalid_request")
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


async def handle(request: Request, error: Exception) -> Response:
    refusal, parts = _refusal(error, "/secrets" in request.scope["path"]), request.app.state.parts
    if refusal.status < 500:
        with suppress(redis.RedisError):
            await _audit(parts, request, refusal)
    body = {"status": "error", "result_summary": refusal.error.message, "error": refusal.error}
    return respond(Reply(to_json(body), refusal.status, refusal.error.retry_after_s))


async def _audit(parts: Services, request: Request, refusal: SkillcellError) -> None:
    token = refusal.token if isinstance(refusal, RefusedTokenError) else getattr(request.state, "token", None)
    if token is None and not (refusal.status in (401, 403) and parts.anonymous_events.allow()):
        return
    tenant = (token and token.tenant) or SYSTEM
    if token and token.tenant is None:
        # An operator's refused request belongs in the log of the tenant that it was about.
        tenant = getattr(request.state, "tenant", SYSTEM)
    actor = token.actor if token else None
    refused = RequestRefused(
        request=shorten(f"{request.method} {request.scope['path']!a}".replace("'", "")),
        outcome=refusal.error.code,
        rule=refusal.error.rule,
    )
    log.info(
        "request refused",
        tenant=tenant,
        actor=actor,
        request=refused.request,
        outcome=refused.outcome,
        rule=refused.rule,
    )
    await asyncio.to_thread(parts.events.record, tenant, refused, to_json({"error": refusal.error}), actor=actor)
