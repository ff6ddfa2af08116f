"""From a permitted request to a ticket: arguments, context and files are checked, and the job is made."""

import asyncio
import hmac
import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import CallRequest
from skillcell.contract.envelope import Request
from skillcell.contract.plans import PlanRequest
from skillcell.core.files.store import Files
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.queue.job import Hold, Job
from skillcell.core.settings import DispatcherSettings
from skillcell.dispatcher.calls import inputs
from skillcell.dispatcher.calls.admission import Ticket
from skillcell.dispatcher.calls.authorizer import Authorizer, Permit
from skillcell.dispatcher.identity import Caller

# A key that a client made up for its own retries is of no use a little later.
_AUTOMATIC_KEY, _AUTOMATIC_KEY_S = "auto:", 900


class Tickets:
    def __init__(
        self,
        settings: DispatcherSettings,
        ledger: Ledger,
        authorizer: Authorizer,
        files: Files,
        now: Callable[[], float],
    ) -> None:
        self._settings, self._ledger, self._authorizer, self._files, self._now = (
            settings,
            ledger,
            authorizer,
            files,
            now,
        )
        self._key = hmac.digest(bytes.fromhex(settings.data_key.get_secret_value()), b"fingerprint", "sha256")

    def fingerprint(self, *parts: object) -> str:
        """Keyed, so that Redis and the log learn nothing from it."""
        return hmac.digest(self._key, json.dumps(parts, sort_keys=True).encode(), "sha256").hex()[:40]

    async def issue(self, call_id: str, caller: Caller, permit: Permit, request: CallRequest) -> tuple[Ticket, Any]:
        """The ticket, and the arguments as the skill gets them."""
        manifest, settings = permit.release.manifest, self._settings
        given = inputs.name_script(manifest, request.args) if manifest.scripts else request.args
        args, warnings = permit.arguments.clean(given), list[str]()
        if args is None:
            # Repairing and explaining take Python's time, which other callers must not wait for.
            args, warnings = await asyncio.to_thread(permit.arguments.check, given)
        if manifest.requires and not manifest.candidate:
            inputs.check_context(
                manifest, request.context, lambda: self._authorizer.callable(caller.tenant, caller.agent)
            )
        queue_s = min(request.queue_timeout_s or settings.queue_deadline_s, settings.queue_deadline_s)
        now_ms, hold = int(self._now() * 1000), None
        if restriction := permit.restriction(args):
            rule, condition = restriction
            until_ms = now_ms + condition.approval_expires_in_s * 1000
            hold = Hold(rule=rule, reason=str(condition), until_ms=until_ms, queue_ms=int(queue_s * 1000))
        deadline_ms = hold.until_ms if hold else now_ms + int(queue_s * 1000)
        queue_s += (hold.until_ms - now_ms) / 1000 if hold else 0
        files = {}
        if request.files:
            keep_s = None if request.dry_run else int(queue_s) + limits.PULL_S + limits.START_S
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
            accepted_ms=now_ms,
            deadline_ms=deadline_ms,
            approval=hold,
            trace_id=request.trace,
            traceparent=request.traceparent,
            hot_s=min(settings.result_retention_s, settings.result_hot_s),
            files=files,
            warnings=[*warnings, notice] if (notice := permit.release.notice) else warnings,
        )
        hashes = {path: file.sha256 for path, file in files.items()}
        who = (caller.tenant, caller.agent)
        if manifest.cache_ttl_s and not (files or hold or manifest.candidate):
            job.cache = "sc:cache:" + self.fingerprint(*who, job.digest, args, request.context)
            job.cache_ms = max(int(manifest.cache_ttl_s * 1000), 1)
        once = self._once(
            job, request, queue_s + manifest.limits.timeout_s, request.skill, request.version, request.args, hashes
        )
        rest = {"context": request.context, "files": hashes}
        input = recorded = to_json({"args": args, **rest})
        if permit.arguments.has_secrets:
            recorded = to_json({"args": await asyncio.to_thread(permit.arguments.redacted, args), **rest})
        return Ticket(job, input, recorded, manifest.max_concurrency, *once), args

    def for_plan(self, plan_id: str, caller: Caller, request: PlanRequest, input: bytes, recorded: bytes) -> Ticket:
        settings, now_ms = self._settings, int(self._now() * 1000)
        job = Job(
            **asdict(caller),
            call_id=plan_id,
            skill="The plan",
            version="",
            digest="",
            domain="",
            kind="plan",
            idempotent=False,
            trust=self._ledger.version,
            accepted_ms=now_ms,
            deadline_ms=now_ms + settings.queue_deadline_s * 1000,
            hot_s=min(settings.result_retention_s, settings.result_hot_s),
            trace_id=request.trace or plan_id,
            traceparent=request.traceparent,
        )
        return Ticket(
            job,
            input,
            recorded,
            None,
            *self._once(job, request, settings.queue_deadline_s, request.model_dump(include={"steps", "given"})),
        )

    def _once(self, job: Job, request: Request, longest_s: float, *asked: object) -> tuple[str, int]:
        """The Redis key of an idempotency key, and how long it is kept: past the call's end, however late."""
        if not (key := request.idempotency_key):
            return "", 0
        job.request = self.fingerprint(job.tenant, job.agent, request.context, *asked)
        seconds = max(self._settings.result_retention_s, int(longest_s) + 1)
        if key.startswith(_AUTOMATIC_KEY):
            seconds = min(seconds, _AUTOMATIC_KEY_S)
        return "sc:once:" + self.fingerprint(job.tenant, job.agent, key), seconds
