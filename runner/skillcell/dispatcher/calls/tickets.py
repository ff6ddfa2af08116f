"""Validates an authorised request, and makes the ticket with which it is admitted."""

import hmac
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import CallRequest
from skillcell.contract.envelope import Request
from skillcell.contract.manifest import Manifest
from skillcell.contract.plans import PlanRequest
from skillcell.core.files.store import Files
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.policy.conditions import Condition
from skillcell.core.queue.job import CanaryAssignment, Hold, Job, PlanJob, SkillJob
from skillcell.core.queue.records import JobType
from skillcell.core.redis_store import keys
from skillcell.core.settings import DispatcherSettings
from skillcell.dispatcher.calls import inputs
from skillcell.dispatcher.calls.authorizer import Authorizer, Permit
from skillcell.dispatcher.calls.checker import CallChecker
from skillcell.dispatcher.calls.checks import CheckedValues, canonical
from skillcell.dispatcher.calls.intake import Submission
from skillcell.dispatcher.identity import Caller
from skillcell.dispatcher.work.threads import FairThreads

# A key that a client made up for its own retries is of no use a little later.
_AUTOMATIC_KEY_PREFIX, _AUTOMATIC_KEY_S = "auto:", 900
_INPUT = b'{"args":%b,"context":%b,"files":%b}'
# Larger values are hashed in a thread, and a composite skill's are parsed in one.
_HASHED_BYTES, _PARSED_BYTES = 2 * limits.MB, 16 * limits.KB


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
    # A composite skill's arguments, with repairs and defaults, and its context. Other calls' stay as bytes.
    args: Any = None
    context: Any = None
    # For a dry run, the arguments of the first example that the call matches.
    example_args: dict[str, Any] | None = None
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
        checker: CallChecker,
        threads: FairThreads,
        files: Files,
        now: Callable[[], float],
    ) -> None:
        self._settings, self._ledger, self._authorizer = settings, ledger, authorizer
        self._checker, self._threads, self._files, self._now = checker, threads, files, now
        self._hot_s = settings.result_in_redis_s
        self._key = hmac.digest(bytes.fromhex(settings.data_key.get_secret_value()), b"fingerprint", "sha256")

    def fingerprint(self, *parts: object) -> str:
        """A keyed hash, so that Redis and the log learn nothing from it."""
        # Bytes are a part in canonical form already. What is hashed is the canonical form of the list of parts.
        items = b", ".join(part if isinstance(part, bytes) else canonical(part) for part in parts)
        return hmac.digest(self._key, b"[%b]" % items, "sha256").hex()[:40]

    async def ticket_for(
        self,
        call_id: str,
        caller: Caller,
        permit: Permit,
        request: CallRequest,
        submission: Submission[CallRequest] | None = None,
        canary: CanaryAssignment | None = None,
        plan: Job | None = None,
    ) -> Ticket[SkillJob]:
        """`submission` is what the request came in. A candidate's trial has none."""
        manifest, tenant, agent = permit.release.manifest, caller.tenant, caller.agent
        checked = await self._checker.check(caller, permit, request, submission)
        if checked.missing:
            usable = partial(self._authorizer.callable_releases, caller)
            raise await self._threads.run(tenant, agent, inputs.missing_context, manifest, checked.missing, usable)
        warnings = checked.warnings
        if permit.release.notice:
            warnings = [*warnings, permit.release.notice]

        now_ms = int(self._now() * 1000)
        queue_s: float = self._settings.queue_deadline_s
        if request.queue_timeout_s:
            queue_s = min(request.queue_timeout_s, queue_s)
        hold = _hold_for_approval(checked.restriction, now_ms, int(queue_s * 1000))
        # The longest that it can wait before it starts: for an approver, and then for a worker.
        longest_wait_s = queue_s + (hold.until_ms - now_ms) / 1000 if hold else queue_s

        files = {}
        if request.files:
            keep_s = None if request.dry_run else int(longest_wait_s) + limits.PULL_S + limits.START_S
            files = await self._threads.run(
                tenant, agent, inputs.attach, self._files, caller, manifest, request.files, keep_s
            )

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
            ledger_version=self._ledger.version,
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
        pack = partial(self._pack, job, manifest, request, checked, longest_wait_s + manifest.limits.timeout_s)
        if len(checked.args) + len(checked.context) > (_PARSED_BYTES if manifest.traits.runs_steps else _HASHED_BYTES):
            return await self._threads.run(tenant, agent, pack)
        return pack()

    def _pack(
        self, job: SkillJob, manifest: Manifest, request: CallRequest, checked: CheckedValues, longest_s: float
    ) -> Ticket[SkillJob]:
        """Gives the job its fingerprints, and puts it in a ticket with its input."""
        context = checked.canonical_context
        if manifest.cache_ttl_s and not (job.files or job.approval or manifest.candidate):
            cached = self.fingerprint(job.tenant, job.agent, job.digest, checked.canonical_args, context)
            job.cache, job.cache_ms = keys.CACHE_PREFIX + cached, max(int(manifest.cache_ttl_s * 1000), 1)
        file_hashes = {path: file.sha256 for path, file in job.files.items()}
        asked = (context, request.skill, request.version, checked.canonical_given_args, file_hashes)

        rest = (checked.context, to_json(file_hashes))
        input = audited_input = _INPUT % (checked.args, *rest)
        if checked.audited_args is not checked.args:
            audited_input = _INPUT % (checked.audited_args, *rest)
        return Ticket(
            job=job,
            input=input,
            audited_input=audited_input,
            idempotency=self._idempotency(job, request, longest_s, asked),
            args=json.loads(checked.args) if manifest.traits.runs_steps else None,
            context=json.loads(checked.context) if manifest.traits.runs_steps else None,
            example_args=checked.example_args,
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
            ledger_version=self._ledger.version,
            accepted_ms=now_ms,
            deadline_ms=now_ms + queue_s * 1000,
            hot_s=self._hot_s,
            trace_id=request.trace or plan_id,
            traceparent=request.traceparent,
        )
        asked = (request.context, request.model_dump(include={"steps", "given"}))
        idempotency = self._idempotency(job, request, queue_s, asked)
        return Ticket(job=job, input=input, audited_input=audited_input, idempotency=idempotency, plan_steps=steps)

    def _idempotency(
        self, job: Job, request: Request, longest_s: float, asked: tuple[object, ...]
    ) -> Idempotency | None:
        """Also gives the job the fingerprint by which a repeat is told from another request with the same key."""
        key = request.idempotency_key
        if not key:
            return None
        job.request_hash = self.fingerprint(job.tenant, job.agent, *asked)
        # The key must outlast the call, however late that ends.
        keep_s = max(self._settings.result_retention_s, int(longest_s) + 1)
        if key.startswith(_AUTOMATIC_KEY_PREFIX):
            keep_s = min(keep_s, _AUTOMATIC_KEY_S)
        return Idempotency(keys.IDEMPOTENCY_PREFIX + self.fingerprint(job.tenant, job.agent, key), keep_s)


def _hold_for_approval(restriction: tuple[str, Condition] | None, now_ms: int, queue_ms: int) -> Hold | None:
    if restriction is None:
        return None
    rule, condition = restriction
    until_ms = now_ms + condition.approval_expires_in_s * 1000
    return Hold(rule=rule, reason=str(condition), until_ms=until_ms, queue_ms=queue_ms)
