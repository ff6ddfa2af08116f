"""Validates an authorised request, and makes the ticket with which it is admitted."""

import asyncio
import hmac
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import CallRequest
from skillcell.contract.envelope import Request
from skillcell.contract.plans import PlanRequest
from skillcell.core.files.store import Files
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.queue.job import CanaryAssignment, Hold, Job, PlanJob, SkillJob
from skillcell.core.queue.records import JobType
from skillcell.core.redis_store import keys
from skillcell.core.settings import DispatcherSettings
from skillcell.dispatcher.calls import inputs
from skillcell.dispatcher.calls.authorizer import Authorizer, Permit
from skillcell.dispatcher.identity import Caller

# A key that a client made up for its own retries is of no use a little later.
_AUTOMATIC_KEY_PREFIX, _AUTOMATIC_KEY_S = "auto:", 900


class Idempotency(NamedTuple):
    """Where in Redis a request's idempotency key is kept, and for how long."""

    key: str
    keep_s: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Ticket(Generic[JobType]):
    """A call or a plan that has passed every check that needs no state in Redis."""

    job: JobType
    # What is stored for whoever runs it.
    input: bytes
    # What the audit log keeps of that: nothing that is marked as sensitive.
    audited_input: bytes
    idempotency: Idempotency | None
    # The arguments as the skill gets them, with repairs and defaults.
    args: Any = None
    max_concurrency: int | None = None
    # The memory limit of the cell that it needs, if it needs one.
    memory_mb: int = 0
    # What a plan counts for against its tenant's open steps.
    plan_steps: int = 0


class Validator:
    """Checks a request's arguments, context and files, applies the policy's conditions, and makes its job."""

    def __init__(
        self,
        settings: DispatcherSettings,
        ledger: Ledger,
        authorizer: Authorizer,
        files: Files,
        now: Callable[[], float],
    ) -> None:
        self._settings, self._ledger, self._authorizer = settings, ledger, authorizer
        self._files, self._now = files, now
        self._hot_s = min(settings.result_retention_s, settings.result_hot_s)
        self._key = hmac.digest(bytes.fromhex(settings.data_key.get_secret_value()), b"fingerprint", "sha256")

    def fingerprint(self, *parts: object) -> str:
        """A keyed hash, so that Redis and the log learn nothing from it."""
        return hmac.digest(self._key, json.dumps(parts, sort_keys=True).encode(), "sha256").hex()[:40]

    async def ticket_for(
        self,
        call_id: str,
        caller: Caller,
        permit: Permit,
        request: CallRequest,
        canary: CanaryAssignment | None = None,
        plan: Job | None = None,
    ) -> Ticket[SkillJob]:
        manifest, now_ms = permit.release.manifest, int(self._now() * 1000)
        args, warnings = await _checked_args(permit, request)
        if permit.release.notice:
            warnings = [*warnings, permit.release.notice]
        if manifest.requires and not manifest.candidate:
            inputs.check_context(manifest, request.context, lambda: self._authorizer.callable_releases(caller))

        queue_s: float = self._settings.queue_deadline_s
        if request.queue_timeout_s:
            queue_s = min(request.queue_timeout_s, queue_s)
        hold = _hold_for_approval(permit, args, now_ms, int(queue_s * 1000))
        # The longest that it can wait before it starts: for an approver, and then for a worker.
        longest_wait_s = queue_s + (hold.until_ms - now_ms) / 1000 if hold else queue_s

        files = {}
        if request.files:
            keep_s = None if request.dry_run else int(longest_wait_s) + limits.PULL_S + limits.START_S
            files = await asyncio.to_thread(inputs.attach, self._files, caller, manifest, request.files, keep_s)
        file_hashes = {path: file.sha256 for path, file in files.items()}

        job = SkillJob(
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
            # A step is as old as its plan. After a restore, a step of an older plan may have run already.
            accepted_ms=plan.accepted_ms if plan else now_ms,
            deadline_ms=hold.until_ms if hold else now_ms + int(queue_s * 1000),
            plan_id=plan.call_id if plan else None,
            approval=hold,
            canary=canary,
            trace_id=request.trace,
            traceparent=request.traceparent,
            hot_s=self._hot_s,
            files=files,
            warnings=warnings,
        )
        if manifest.cache_ttl_s and not (files or hold or manifest.candidate):
            job.cache = keys.CACHE_PREFIX + self.fingerprint(job.tenant, job.agent, job.digest, args, request.context)
            job.cache_ms = max(int(manifest.cache_ttl_s * 1000), 1)
        asked = (request.skill, request.version, request.args, file_hashes)
        idempotency = self._idempotency(job, request, longest_wait_s + manifest.limits.timeout_s, asked)

        rest = {"context": request.context, "files": file_hashes}
        input = audited_input = to_json({"args": args, **rest})
        if permit.arguments.has_secrets:
            audited_input = to_json({"args": await asyncio.to_thread(permit.arguments.redacted, args), **rest})
        return Ticket(
            job=job,
            input=input,
            audited_input=audited_input,
            idempotency=idempotency,
            args=args,
            max_concurrency=manifest.max_concurrency,
            memory_mb=manifest.limits.memory_mb if manifest.traits.runs_code else 0,
        )

    def ticket_for_plan(
        self, plan_id: str, caller: Caller, request: PlanRequest, input: bytes, audited_input: bytes, steps: int
    ) -> Ticket[PlanJob]:
        """The `plans` package has checked the steps, and compiled them to `input`."""
        queue_s, now_ms = self._settings.queue_deadline_s, int(self._now() * 1000)
        job = PlanJob(
            call_id=plan_id,
            tenant=caller.tenant,
            agent=caller.agent,
            actor=caller.actor,
            trust=self._ledger.version,
            accepted_ms=now_ms,
            deadline_ms=now_ms + queue_s * 1000,
            hot_s=self._hot_s,
            trace_id=request.trace or plan_id,
            traceparent=request.traceparent,
        )
        idempotency = self._idempotency(job, request, queue_s, (request.model_dump(include={"steps", "given"}),))
        return Ticket(job=job, input=input, audited_input=audited_input, idempotency=idempotency, plan_steps=steps)

    def _idempotency(
        self, job: Job, request: Request, longest_s: float, asked: tuple[object, ...]
    ) -> Idempotency | None:
        """Also gives the job the fingerprint by which a repeat is told from another request with the same key."""
        key = request.idempotency_key
        if not key:
            return None
        job.request = self.fingerprint(job.tenant, job.agent, request.context, *asked)
        # The key must outlast the call, however late that ends.
        keep_s = max(self._settings.result_retention_s, int(longest_s) + 1)
        if key.startswith(_AUTOMATIC_KEY_PREFIX):
            keep_s = min(keep_s, _AUTOMATIC_KEY_S)
        return Idempotency(keys.IDEMPOTENCY_PREFIX + self.fingerprint(job.tenant, job.agent, key), keep_s)


async def _checked_args(permit: Permit, request: CallRequest) -> tuple[Any, list[str]]:
    """The arguments as the skill gets them, and a warning for each repair."""
    manifest = permit.release.manifest
    given = manifest.traits.normalise_args(request.args, manifest.scripts)
    args = permit.arguments.clean(given)
    if args is not None:
        return args, []
    # Repairing and explaining are slow, and other callers must not wait for them.
    return await asyncio.to_thread(permit.arguments.check, given)


def _hold_for_approval(permit: Permit, args: Any, now_ms: int, queue_ms: int) -> Hold | None:
    """Raises if a condition denies the call."""
    restriction = permit.restriction(args)
    if restriction is None:
        return None
    rule, condition = restriction
    until_ms = now_ms + condition.approval_expires_in_s * 1000
    return Hold(rule=rule, reason=str(condition), until_ms=until_ms, queue_ms=queue_ms)
