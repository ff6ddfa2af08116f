"""Puts a ticket in the queue, unless a quota, its breaker, its idempotency key or the cache answers first."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import replace

import redis
import structlog
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import Envelope, SkillcellError
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events.types import CallAccepted, CallNoted
from skillcell.core.files.large_values import LargeValues, is_large, is_reference
from skillcell.core.policy.model import Quotas
from skillcell.core.queue import canary_counts, log_budget, result_cache, scripts
from skillcell.core.queue.breaker import breaker_of
from skillcell.core.queue.job import Job, SkillJob
from skillcell.core.queue.submitter import Submitter
from skillcell.core.redis_store.connection import unavailable
from skillcell.core.redis_store.health import RedisHealth
from skillcell.dispatcher.calls.intake import StaleCatalogError
from skillcell.dispatcher.calls.results import Reply, Results
from skillcell.dispatcher.calls.tickets import Ticket
from skillcell.dispatcher.traffic.event_budget import BudgetedEvents
from skillcell.dispatcher.work.own_thread import SharedRun
from skillcell.dispatcher.work.threads import FairThreads

log = structlog.get_logger()

# The reading of Redis's free memory is seconds old, so a tenant that holds very little is never refused by it.
_ALWAYS_ALLOWED_BYTES = 2 * limits.MB
# For each quota that `admit.lua` checks: what is wrong, and what helps beside waiting.
_QUOTAS = {
    "rate": ("calls faster than its quota allows", ""),
    "backlog": ("has as much waiting as its quota allows", ""),
    "plans": ("has as many steps in unfinished plans as it may", "Wait for some plans, or cancel them."),
    "memory": ("holds its whole share of Redis's memory", "Queue fewer calls, or use fewer idempotency keys."),
    "log": (
        "has added as much to the audit log as it may",
        "Pass large data as files, or ask for more log_gb_per_day.",
    ),
}


class Admission:
    """The last step of a call. Its methods raise `StaleCatalogError` if the ledger has grown past `cursor`."""

    def __init__(
        self,
        catalog: Catalog,
        cipher: Cipher,
        submitter: Submitter,
        health: RedisHealth,
        results: Results,
        values: LargeValues,
        free_log_bytes: Callable[[], int | None],
        accepted_plans: asyncio.Queue[Job],
        threads: FairThreads,
        events: BudgetedEvents,
    ) -> None:
        """Each new plan is put in `accepted_plans`, so that this dispatcher can start it at once."""
        self._catalog, self._cipher, self._submitter = catalog, cipher, submitter
        self._health, self._results, self._accepted_plans = health, results, accepted_plans
        self._threads, self._check_health = threads, SharedRun(health.check)
        self._values, self._free_log_bytes, self._events = values, free_log_bytes, events

    async def admit(self, cursor: str, ticket: Ticket[Job], accepted: CallAccepted, wait_s: float) -> Reply:
        """Queue the call, and wait up to `wait_s` for its envelope."""
        job = ticket.job
        if job.approval:
            # An approver takes longer than any caller waits.
            wait_s = 0
        cached = await self._cached(job)
        arguments = await self._prepare(cursor, ticket, accepted, cached)
        with self._submitter.waiter(job.call_id) as waiter:
            try:
                admitted = await self._submitter.admit(arguments)
            except redis.OutOfMemoryError as error:
                if not await self._submitter.may_exist(job.call_id):
                    raise unavailable(error) from error
                # The command was sent twice, and only the repeat was refused.
                return _in_doubt(job, "Redis became full")
            except (redis.ConnectionError, redis.TimeoutError):
                self._health.usable = False
                return _in_doubt(job, "Redis stopped answering")
            if admitted.verdict == "accepted":
                log.info(
                    "call accepted", call_id=job.call_id, tenant=job.tenant, agent=job.agent, skill=arguments.skill
                )
                if cached:
                    return Reply.of(to_json(cached), final=True)
                if job.runs_on_dispatcher and not job.approval:
                    self._accepted_plans.put_nowait(job)
                status = await self._submitter.wait(job, waiter, wait_s)
                return Reply.of(status.envelope, status.final)
        if is_reference(arguments.input) or is_reference(arguments.event):
            await self._threads.run(job.tenant, job.agent, self._delete_large_values, arguments)
        if admitted.first_call_id:
            return await self._repeat(cursor, job, admitted.first_call_id.decode(errors="replace"), wait_s)
        raise _refusal(job, admitted)

    async def record_dry_run(
        self, cursor: str, ticket: Ticket[Job], accepted: CallAccepted, envelope: Envelope
    ) -> Reply:
        """Audit a call that passed its checks and is not to run. It counts towards the rate and the log's budget."""
        audited = ticket.audited_input
        if len(audited) > limits.DRY_RUN_AUDITED_BYTES:
            audited = to_json({"omitted_bytes": len(audited)})
        ticket = replace(ticket, input=b"", audited_input=audited, idempotency=None)
        arguments = await self._prepare(cursor, ticket, replace(accepted, type="call.dry_run"), cached=None)
        # Nothing runs, so neither a canary's exposure nor a breaker stands in its way.
        admitted = await self._submitter.admit(replace(arguments, dry_run=True, canary=None, breaker=None))
        if admitted.verdict != "accepted":
            raise _refusal(ticket.job, admitted)
        return Reply.of(to_json(envelope), final=True)

    async def _prepare(
        self, cursor: str, ticket: Ticket[Job], accepted: CallAccepted, cached: Envelope | None
    ) -> scripts.Admit:
        if not self._health.usable:
            await self._check_health()
        if is_large(ticket.input) or is_large(ticket.audited_input):
            tenant, agent = ticket.job.tenant, ticket.job.agent
            return await self._threads.run(tenant, agent, self._with_large_values, cursor, ticket, accepted, cached)
        return self._script_arguments(cursor, ticket, accepted, cached)

    def _with_large_values(
        self, cursor: str, ticket: Ticket[Job], accepted: CallAccepted, cached: Envelope | None
    ) -> scripts.Admit:
        job, arguments = ticket.job, self._script_arguments(cursor, ticket, accepted, cached)
        arguments.input = self._values.store(job.tenant, job.call_id, arguments.input)
        arguments.event = self._values.store_event(job.tenant, job.call_id, arguments.event)
        return arguments

    def _delete_large_values(self, refused: scripts.Admit) -> None:
        self._values.delete(refused.input)
        self._values.delete(refused.event)

    async def _repeat(self, cursor: str, job: Job, first_id: str, wait_s: float) -> Reply:
        """Answer as the call that first used this idempotency key, if it was the same request."""
        first = await self._results.find(job.tenant, job.agent, first_id)
        if first is None or first.request_hash != job.request_hash:
            problem = "a call whose result has expired" if first is None else "another call"
            raise SkillcellError("conflict", f"This Idempotency-Key was used for {problem}.", "Use a new key.")
        self._events.check(job.tenant, job.actor)
        job.call_id = first_id
        repeated = job.event(self._cipher, CallNoted(type="call.repeated"))
        self._events.charge(job.tenant, job.actor, repeated)
        if not await self._submitter.audit_if_current(cursor, repeated):
            raise StaleCatalogError
        return await self._results.fetch(job.tenant, job.agent, first_id, wait_s)

    async def _cached(self, job: Job) -> Envelope | None:
        if not (isinstance(job, SkillJob) and job.cache):
            return None
        stored = await self._submitter.cached(job.cache)
        return result_cache.envelope_from(self._cipher, job, stored, self._health.now() * 1000)

    def _script_arguments(
        self, cursor: str, ticket: Ticket[Job], accepted: CallAccepted, cached: Envelope | None
    ) -> scripts.Admit:
        job, cipher = ticket.job, self._cipher
        policy = self._catalog.policy(job.tenant)
        # A candidate's call has no agent, and is held to the tenant's quotas alone.
        agent_quotas = policy.agents[job.agent].quotas if job.agent in policy.agents else policy.quotas
        event = job.event(cipher, accepted, ticket.audited_input)
        arguments = scripts.Admit(
            cursor=cursor,
            call_id=job.call_id,
            tenant=job.tenant,
            agent=job.agent,
            job=job.encrypt(cipher),
            input=job.encrypt_input(cipher, ticket.input),
            input_bytes=len(ticket.input),
            event=event,
            event_bytes=len(event),
            memory_mb=ticket.memory_mb,
            dry_run=False,
            watcher=self._submitter.channel,
            deadline_ms=job.deadline_ms,
            needs_approval=job.approval is not None,
            plan_steps=ticket.plan_steps if job.runs_on_dispatcher else None,
            keep_result_s=job.hot_s,
            tenant_quota=_quota(policy.quotas),
            agent_quota=_quota(agent_quotas),
            weight=policy.quotas.weight,
            skill_concurrency=ticket.max_concurrency or 0,
            max_backlog_bytes=policy.quotas.backlog_mb * limits.MB,
            max_open_steps=limits.OPEN_STEPS,
            free_redis_bytes=max(self._health.free_bytes, _ALWAYS_ALLOWED_BYTES),
            log_budget=log_budget.budget_of(policy.quotas, self._free_log_bytes()),
            log_bytes=log_budget.cost_of(event),
            agent_share=limits.AGENT_SHARE,
        )
        if isinstance(job, SkillJob):
            arguments.skill = job.skill
            arguments.canary = canary_counts.terms_of(job)
            arguments.breaker = breaker_of(job)
        if ticket.idempotency:
            arguments.idempotency_key = ticket.idempotency.key
            arguments.idempotency_s = ticket.idempotency.keep_s
        if cached:
            body = to_json(cached)
            arguments.cached_envelope = job.encrypt_envelope(cipher, body)
            arguments.finished_event = job.finished_event(cipher, cached, body, ended_ms=job.accepted_ms, worked_ms=0)
            arguments.log_bytes += log_budget.cost_of(arguments.finished_event)
        return arguments


def _quota(quotas: Quotas) -> scripts.Quota:
    return scripts.Quota(rate_per_s=quotas.rate_per_s, backlog=quotas.backlog, concurrency=quotas.concurrency or 0)


def _in_doubt(job: Job, cause: str) -> Reply:
    message = f"It is not known whether the call was accepted: {cause}."
    hint = "Send it again with the same Idempotency-Key, or fetch it by its call_id first."
    return Reply(to_json(job.failure(SkillcellError("outcome_unknown", message, hint).error)), 503)


def _refusal(job: Job, admitted: scripts.Admitted) -> Exception:
    rule, seconds = admitted.verdict, math.ceil((admitted.retry_after_ms or 0) / 1000)
    if rule == "stale":
        return StaleCatalogError()
    if rule == "canary":
        return SkillcellError("circuit_open", f"The canary of {job.title} has as many calls as it may.", rule=rule)
    if rule == "breaker":
        message = f"{job.title} is paused: its last {limits.BREAKER_CRASHES} calls from {job.agent} crashed."
        hint = f"It is tried again in {seconds} s. Tell its author."
        return SkillcellError("circuit_open", message, hint, rule=rule, retry_after_s=seconds)
    scope, _, quota = rule.partition("-")
    who = f"Tenant {job.tenant}" if scope == "tenant" else f"Agent {job.agent}"
    problem, advice = _QUOTAS[quota]
    message, hint = f"{who} {problem} (rule {rule}).", f"Try again in {seconds} s. {advice}".strip()
    return SkillcellError("rate_limited", message, hint, rule=rule, retry_after_s=seconds)
