"""The one way in for every call: authenticate, resolve, authorise, validate, admit."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import redis
import structlog
from pydantic_core import to_json

from skillcell import limits
from skillcell.calls.desk import Desk
from skillcell.calls.job import Job
from skillcell.catalog.entries import Release, Token
from skillcell.catalog.ledger import Ledger
from skillcell.catalog.releases import VerifiedRelease
from skillcell.catalog.state import SpentTokenError
from skillcell.contract import CallRequest, Envelope, SkillcellError
from skillcell.contract.manifest import Example
from skillcell.contract.names import ID, SYSTEM, new_id
from skillcell.dispatch import dry_run, inputs
from skillcell.dispatch.gate import Caller, Credentials, Gate, Permit
from skillcell.files.store import Files
from skillcell.schema.arguments import Arguments
from skillcell.schema.contracts import arguments_of
from skillcell.settings import DispatcherSettings
from skillcell.signing.box import Box
from skillcell.store import events
from skillcell.store.connection import unavailable

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Reply:
    """An envelope as JSON, which is passed on without being parsed, and its HTTP status."""

    body: bytes
    status: int


class Dispatcher:
    def __init__(self, settings: DispatcherSettings, box: Box, ledger: Ledger, desk: Desk, files: Files) -> None:
        self.gate = Gate(ledger)
        self._settings, self._box, self._ledger, self._desk = settings, box, ledger, desk
        self._files = files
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
        manifest = permit.release.manifest
        job, args = await self._prepare(call_id, caller, permit, request)
        facts = {"rule": permit.rule, "signer": permit.release.signer}
        if request.dry_run:
            event = job.event(self._box, "call.dry_run", to_json({"args": args, "context": request.context}), **facts)
            noted = await self._desk.note(cursor, event)
            return Reply(to_json(dry_run.envelope(job, manifest, args)), 200) if noted else None
        return await self._admit(cursor, job, args, request, **facts)

    async def _prepare(
        self, call_id: str, caller: Caller, permit: Permit, request: CallRequest
    ) -> tuple[Job, dict[str, Any]]:
        manifest, settings = permit.release.manifest, self._settings
        given = inputs.name_script(manifest, request.args) if manifest.scripts else request.args
        args, warnings = permit.arguments.clean(given), list[str]()
        if args is None:
            # Repairing and explaining take Python's time, which other callers must not wait for.
            args, warnings = await asyncio.to_thread(permit.arguments.check, given)
        if manifest.requires and not manifest.candidate:
            inputs.check_context(manifest, request.context, lambda: self.gate.callable(caller.tenant, caller.agent))
        files = {}
        if request.files:
            keep_s = None if request.dry_run else settings.queue_deadline_s + limits.PULL_S + limits.START_S
            files = await asyncio.to_thread(inputs.attach, self._files, caller, manifest, request.files, keep_s)
        job = Job(
            call_id=call_id,
            tenant=caller.tenant,
            agent=caller.agent,
            actor=caller.actor,
            skill=manifest.name,
            version=manifest.version,
            digest=permit.release.digest,
            domain=manifest.domain,
            kind=manifest.kind,
            idempotent=manifest.idempotent,
            trust=self._ledger.version,
            deadline_ms=self._desk.now_ms() + settings.queue_deadline_s * 1000,
            retention_s=settings.result_retention_s,
            files=files,
            warnings=warnings,
        )
        return job, args

    async def _admit(
        self, cursor: int, job: Job, args: dict[str, Any], request: CallRequest, **facts: object
    ) -> Reply | None:
        hashes = {path: file.sha256 for path, file in job.files.items()}
        input = to_json({"args": args, "context": request.context, "files": hashes})
        event = job.event(self._box, "call.accepted", input, trust=job.trust, **facts)
        with self._desk.waiter(job.call_id) as waiter:
            try:
                if not await self._desk.admit(cursor, job, input, event):
                    return None
            except (redis.ConnectionError, redis.TimeoutError):
                message = "It is not known whether the call was accepted: Redis stopped answering."
                unknown = SkillcellError("outcome_unknown", message, "Fetch it by its call_id before you call again.")
                return Reply(to_json(job.failure(unknown.error)), 503)
            log.info("call accepted", call_id=job.call_id, tenant=job.tenant, agent=job.agent, skill=job.skill)
            body, final = await self._desk.wait(job, waiter, request.wait_s)
        return Reply(body, 200 if final else 202)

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
        job, args = await self._prepare(new_id(), caller, permit, request)
        job.trial = "run" if case else "describe"
        while not (reply := await self._admit(self._ledger.cursor, job, args, request, signer=release.signer)):
            await self.sync()
        return reply

    async def fetch(self, caller: Caller, call_id: str, wait_s: float) -> Reply:
        with self._desk.waiter(call_id) as waiter:
            found = await self._desk.fetch(call_id, watch=wait_s > 0) if ID.match(call_id) else None
            if found is None or (found[0].tenant, found[0].agent) != (caller.tenant, caller.agent):
                hint = "A call is visible to the agent that made it, until its result expires."
                raise SkillcellError("not_found", "There is no such call.", hint)
            job, body, final = found
            if not final and wait_s > 0:
                body, final = await self._desk.wait(job, waiter, wait_s)
        return Reply(body, 200 if final else 202)


def _refusal(call_id: str, request: CallRequest | None, error: SkillcellError) -> Reply:
    envelope = Envelope(
        call_id=call_id,
        skill=request.skill if request else None,
        status="error",
        result_summary=error.error.message,
        error=error.error,
    )
    return Reply(to_json(envelope), error.status)
