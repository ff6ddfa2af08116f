"""The one way in for every call: authenticate, resolve, authorise, validate, admit."""

import asyncio
import time
from collections.abc import Callable

import redis
import structlog
from pydantic_core import to_json

from skillcell import limits
from skillcell.calls.desk import Desk
from skillcell.catalog.entries import Release, Token
from skillcell.catalog.ledger import Ledger
from skillcell.catalog.releases import VerifiedRelease
from skillcell.catalog.state import SpentTokenError
from skillcell.contract import CallRequest, Envelope, SkillcellError
from skillcell.contract.manifest import Example
from skillcell.contract.names import SYSTEM, new_id
from skillcell.dispatch import dry_run
from skillcell.dispatch.admission import Admission
from skillcell.dispatch.gate import Caller, Credentials, Gate, Permit
from skillcell.dispatch.results import Reply
from skillcell.dispatch.tickets import Tickets
from skillcell.schema.arguments import Arguments
from skillcell.schema.contracts import arguments_of
from skillcell.signing.box import Box
from skillcell.store import events
from skillcell.store.connection import unavailable

log = structlog.get_logger()


class Dispatcher:
    def __init__(
        self, box: Box, ledger: Ledger, gate: Gate, tickets: Tickets, admission: Admission, desk: Desk
    ) -> None:
        self.gate = gate
        self._box, self._ledger, self._tickets, self._admission, self._desk = box, ledger, tickets, admission, desk
        self._anonymous = (0, 0)

    async def sync(self) -> None:
        await asyncio.to_thread(self._ledger.sync)

    async def dispatch(self, credentials: Credentials, read: Callable[[], CallRequest]) -> Reply:
        """Decides on the catalog in memory. The write that follows fails if that was stale, and it decides again."""
        call_id = new_id()
        request: CallRequest | None = None
        try:
            while True:
                cursor = self._ledger.cursor
                token: Token | None = None
                caller: Caller | None = None
                try:
                    token = self._ledger.catalog.authenticate(credentials.token)
                    caller = self.gate.caller(token, credentials.acting_as)
                    request = read()
                    reply = await self._accept(cursor, call_id, caller, request)
                except SkillcellError as error:
                    token = error.token if isinstance(error, SpentTokenError) else token
                    reply = await self._refuse(cursor, call_id, token, caller, request, error)
                if reply:
                    return reply
                await self.sync()
        except redis.RedisError as error:
            return _refusal(call_id, request, unavailable(error))
        except SkillcellError as error:
            return _refusal(call_id, request, error)

    async def _accept(self, cursor: int, call_id: str, caller: Caller, request: CallRequest) -> Reply | None:
        permit = self.gate.permit(caller, request.skill, request.version)
        ticket, args = await self._tickets.issue(call_id, caller, permit, request)
        facts = {"rule": permit.rule, "signer": permit.release.signer}
        if request.dry_run:
            noted = await self._desk.note(cursor, ticket.job.event(self._box, "call.dry_run", ticket.input, **facts))
            return Reply(to_json(dry_run.envelope(ticket.job, permit.release.manifest, args)), 200) if noted else None
        policy = self._ledger.catalog.policy(caller.tenant)
        return await self._admission.admit(cursor, ticket, policy, request.wait_s, **facts)

    async def _refuse(
        self,
        cursor: int,
        call_id: str,
        token: Token | None,
        caller: Caller | None,
        request: CallRequest | None,
        error: SkillcellError,
    ) -> Reply | None:
        tenant = caller.tenant if caller else (token and token.tenant) or SYSTEM
        reply = _refusal(call_id, request, error)
        facts = {
            "call_id": call_id,
            "actor": token and token.actor,
            "agent": caller and caller.agent,
            "skill": request and request.skill,
            "trace_id": request and request.trace_id,
            "outcome": error.error.code,
            "rule": error.error.rule,
        }
        event = b""
        if token or self.may_record_anonymous():
            event = events.seal(self._box, tenant, "call.refused", b'{"envelope":%b}' % reply.body, **facts)
        if not await self._desk.note(cursor, event):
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
        while True:
            cursor, policy = self._ledger.cursor, self._ledger.catalog.policy(caller.tenant)
            if reply := await self._admission.admit(cursor, ticket, policy, request.wait_s, signer=release.signer):
                return reply
            await self.sync()


def _refusal(call_id: str, request: CallRequest | None, error: SkillcellError) -> Reply:
    envelope = Envelope(
        call_id=call_id,
        skill=request.skill if request else None,
        status="error",
        result_summary=error.error.message,
        error=error.error,
    )
    return Reply(to_json(envelope), error.status, error.error.retry_after_s)
