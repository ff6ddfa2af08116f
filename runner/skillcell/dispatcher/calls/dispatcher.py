"""The one way in for every call: authenticate, resolve, authorise, validate, admit."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import redis
import structlog
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import CallRequest, Envelope, SkillcellError
from skillcell.contract.envelope import Request
from skillcell.contract.manifest import Example, Manifest
from skillcell.contract.names import SYSTEM, new_id
from skillcell.core import events
from skillcell.core.catalog.entries import Release, Token
from skillcell.core.catalog.releases import VerifiedRelease
from skillcell.core.catalog.state import RefusedTokenError
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.queue.canary_counts import Arm
from skillcell.core.queue.job import Job
from skillcell.core.queue.submitter import Submitter
from skillcell.core.redis_store.connection import unavailable
from skillcell.core.schema.arguments import Arguments
from skillcell.core.schema.contracts import arguments_of
from skillcell.dispatcher.calls import dry_run
from skillcell.dispatcher.calls.admission import Admission, Ticket
from skillcell.dispatcher.calls.authorizer import Authorizer, Permit
from skillcell.dispatcher.calls.results import Reply
from skillcell.dispatcher.calls.tickets import Tickets
from skillcell.dispatcher.identity import Caller, Credentials, caller_of

log = structlog.get_logger()

Asked = TypeVar("Asked", bound=Request)


class Dispatcher:
    # Turns a composite skill's ticket into a plan's. Plans sit above dispatch, so they supply it.
    compose: Callable[[Credentials, Caller, Manifest, Ticket, Any, CallRequest], Awaitable[Ticket]]

    def __init__(
        self,
        cipher: Cipher,
        ledger: Ledger,
        authorizer: Authorizer,
        tickets: Tickets,
        admission: Admission,
        submitter: Submitter,
    ) -> None:
        self.authorizer = authorizer
        self._cipher, self._ledger, self._tickets, self._admission, self._submitter = (
            cipher,
            ledger,
            tickets,
            admission,
            submitter,
        )
        self._anonymous = (0, 0)

    async def sync(self) -> None:
        await asyncio.to_thread(self._ledger.sync)

    async def dispatch(
        self,
        credentials: Credentials,
        read: Callable[[], CallRequest],
        call_id: str | None = None,
        plan: Job | None = None,
    ) -> Reply:
        """A plan's step comes with its plan, and with the id that was chosen for it."""

        async def accept(cursor: int, call_id: str, caller: Caller, request: CallRequest) -> Reply | None:
            permit = self.authorizer.permit(caller, request.skill, request.version)
            send = partial(submit, cursor, call_id, caller, request)
            if not (permit.canary and permit.diverted):
                return await send(permit, None)
            conversation = request.context.get("conversation_id")
            key = conversation or (plan and plan.call_id) or request.idempotency_key
            mark = self._tickets.fingerprint(caller.agent, conversation) if conversation else ""
            if permit.canary.takes(caller.agent, str(key or call_id)):
                try:
                    return await send(permit.diverted, (permit.canary.id, "canary", mark))
                except SkillcellError as error:
                    # The caller did not choose the canary, so what only it refuses goes to the baseline.
                    if error.error.code not in ("circuit_open", "invalid_args", "too_large"):
                        raise
            return await send(permit, (permit.canary.id, "baseline", mark))

        async def submit(
            cursor: int,
            call_id: str,
            caller: Caller,
            request: CallRequest,
            permit: Permit,
            canary: Arm | None,
        ) -> Reply | None:
            manifest, facts = permit.release.manifest, {"rule": permit.rule, "signer": permit.release.signer}
            ticket, args = await self._tickets.issue(call_id, caller, permit, request)
            ticket.job.canary = canary
            if plan:
                # After a restore, a step of an older plan may have run already.
                ticket.job.plan_id, ticket.job.accepted_ms = plan.call_id, plan.accepted_ms
            if manifest.steps:
                ticket = await self.compose(credentials, caller, manifest, ticket, args, request)
            if request.dry_run:
                return await self.rehearse(cursor, ticket, dry_run.envelope(ticket.job, manifest, args), **facts)
            return await self.admit(cursor, ticket, request.wait_s, **facts)

        return await self.guarded(credentials, read, accept, call_id=call_id, plan_id=plan.call_id if plan else None)

    async def guarded(
        self,
        credentials: Credentials,
        read: Callable[[], Asked],
        accept: Callable[[int, str, Caller, Asked], Awaitable[Reply | None]],
        what: str = "call",
        call_id: str | None = None,
        plan_id: str | None = None,
    ) -> Reply:
        """Decides on the catalog in memory. The write that follows fails if that was stale, and it decides again."""
        call_id = call_id or new_id()
        request: Asked | None = None
        try:
            while True:
                cursor = self._ledger.cursor
                token: Token | None = None
                caller: Caller | None = None
                try:
                    token = self._ledger.catalog.authenticate(credentials.hashed)
                    caller = caller_of(self._ledger.catalog, token, credentials.acting_as)
                    request = read()
                    reply = await accept(cursor, call_id, caller, request)
                except SkillcellError as error:
                    token = error.token if isinstance(error, RefusedTokenError) else token
                    reply = await self._refuse(cursor, what, call_id, plan_id, token, caller, request, error)
                if reply:
                    return reply
                await self.sync()
        except redis.RedisError as error:
            return _refusal(call_id, request, unavailable(error))
        except SkillcellError as error:
            return _refusal(call_id, request, error)

    async def admit(self, cursor: int, ticket: Ticket, wait_s: float, **facts: object) -> Reply | None:
        return await self._admission.admit(
            cursor, ticket, self._ledger.catalog.policy(ticket.job.tenant), wait_s, **facts
        )

    async def rehearse(self, cursor: int, ticket: Ticket, envelope: Envelope, **facts: object) -> Reply | None:
        noted = await self._submitter.note(
            cursor, ticket.job.event(self._cipher, "call.dry_run", ticket.recorded, **facts)
        )
        return Reply(to_json(envelope), 200) if noted else None

    async def _refuse(
        self,
        cursor: int,
        what: str,
        call_id: str,
        plan_id: str | None,
        token: Token | None,
        caller: Caller | None,
        request: Request | None,
        error: SkillcellError,
    ) -> Reply | None:
        tenant = caller.tenant if caller else (token and token.tenant) or SYSTEM
        reply = _refusal(call_id, request, error)
        facts = {
            "call_id": call_id,
            "plan_id": plan_id,
            "actor": token and token.actor,
            "agent": caller and caller.agent,
            "skill": getattr(request, "skill", None),
            "trace_id": request and request.trace,
            "outcome": error.error.code,
            "rule": error.error.rule,
        }
        event = b""
        if token or self.may_record_anonymous():
            # Its plan sends such a step again under the same id, so this is not its end.
            step = "deferred" if plan_id and error.error.code in ("rate_limited", "unavailable") else "refused"
            # The answer to a request that could not be read quotes it, and no schema says what in it is sensitive.
            event = events.encrypt(self._cipher, tenant, f"{what}.{step}", reply.body if request else b"", **facts)
        if not await self._submitter.note(cursor, event):
            return None
        if event:
            log.info("call refused", tenant=tenant, **facts)
        return reply

    def may_record_anonymous(self) -> bool:
        """Someone with no token must not be able to fill the log."""
        minute = int(time.monotonic() // 60)
        count = self._anonymous[1] + 1 if self._anonymous[0] == minute else 1
        self._anonymous = minute, count
        return count <= limits.ANONYMOUS_EVENTS_PER_MINUTE

    async def try_candidate(self, token: Token, release: VerifiedRelease, case: Example | None) -> Reply:
        """Runs a candidate for its publisher. Its cells and files are shared with no agent."""
        caller, manifest = Caller(release.ref.tenant, "", token.actor), release.manifest
        arguments = arguments_of(manifest) if case else Arguments({}, manifest.name)
        permit = Permit(Release(manifest=manifest, digest=release.ref.digest, signer=release.signer), "role", arguments)
        given = case.model_dump(include={"args", "context", "files"}) if case else {}
        request = CallRequest(skill=manifest.name, wait_s=limits.WAIT_S, **given)
        ticket, _ = await self._tickets.issue(new_id(), caller, permit, request)
        ticket.job.trial = "run" if case else "describe"
        while not (reply := await self.admit(self._ledger.cursor, ticket, request.wait_s, signer=release.signer)):
            await self.sync()
        return reply


def _refusal(call_id: str, request: Request | None, error: SkillcellError) -> Reply:
    envelope = Envelope(
        call_id=call_id,
        skill=getattr(request, "skill", None),
        status="error",
        result_summary=error.error.message,
        error=error.error,
    )
    return Reply(to_json(envelope), error.status, error.error.retry_after_s)
