"""Puts an authorised job in the queue, unless a quota, its breaker, its idempotency key or the cache answers first."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import redis
import structlog
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import Envelope, SkillcellError
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.policy.model import Policy
from skillcell.core.queue import canary_counts
from skillcell.core.queue.job import Job
from skillcell.core.queue.submitter import Submitter
from skillcell.core.redis_store.connection import unavailable
from skillcell.core.redis_store.health import RedisHealth
from skillcell.dispatcher.calls.results import Reply, Results

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Ticket:
    """A call that has passed every check that needs no state."""

    job: Job
    input: bytes
    # What the audit log keeps of it: nothing that is marked as sensitive.
    recorded: bytes
    max_concurrency: int | None
    # The Redis key of its idempotency key, and how long that is kept.
    once: str = ""
    once_s: int = 0
    # What a plan counts for against its tenant's open steps.
    steps: int = 0


class Admission:
    def __init__(self, cipher: Cipher, submitter: Submitter, health: RedisHealth, results: Results) -> None:
        self._cipher, self._submitter, self._health, self._results = cipher, submitter, health, results
        # Spares a new plan the wait for the driver's next look.
        self.on_plan: Callable[[str], None] = lambda _: None

    async def admit(self, cursor: int, ticket: Ticket, policy: Policy, wait_s: float, **facts: object) -> Reply | None:
        """None if the catalog has changed since `cursor`, and nothing was written."""
        job = ticket.job
        # A person takes longer than any caller waits.
        wait_s = 0 if job.approval else wait_s
        if not self._health.sound:
            await asyncio.to_thread(self._health.check)
        hit = await self._cached(job) if job.cache else None
        event = job.event(self._cipher, "call.accepted", ticket.recorded, trust=job.trust, **facts)
        with self._submitter.waiter(job.call_id) as waiter:
            try:
                verdict, *detail = await self._submitter.admit(
                    cursor, job, ticket.input, event, _terms(ticket, policy), hit
                )
            except redis.OutOfMemoryError as error:
                if not await self._submitter.may_hold(job.call_id):
                    raise unavailable(error) from error
                # The command was sent twice, and only the repeat was refused.
                return _in_doubt(job, "Redis became full")
            except (redis.ConnectionError, redis.TimeoutError):
                self._health.sound = False
                return _in_doubt(job, "Redis stopped answering")
            if verdict == b"accepted":
                if job.is_plan and not (hit or job.approval):
                    self.on_plan(job.call_id)
                log.info("call accepted", call_id=job.call_id, tenant=job.tenant, agent=job.agent, skill=job.skill)
                return (
                    Reply.of(to_json(hit), True) if hit else Reply.of(*await self._submitter.wait(job, waiter, wait_s))
                )
        if verdict == b"repeat":
            return await self._repeat(cursor, job, detail[0].decode(errors="replace"), wait_s)
        if verdict == b"stale":
            return None
        raise _refusal(job, verdict.decode(), math.ceil(detail[0] / 1000))

    async def _repeat(self, cursor: int, job: Job, first_id: str, wait_s: float) -> Reply | None:
        first = await self._results.find(job.tenant, job.agent, first_id)
        if first is None or first.request != job.request:
            problem = "a call whose result has expired" if first is None else "another call"
            raise SkillcellError("conflict", f"This Idempotency-Key was used for {problem}.", "Use a new key.")
        job.call_id = first_id
        if not await self._submitter.note(cursor, job.event(self._cipher, "call.repeated")):
            return None
        return await self._results.fetch(job.tenant, job.agent, first_id, wait_s)

    async def _cached(self, job: Job) -> Envelope | None:
        with suppress(ForgedError):
            until, _, body = self._cipher.decrypt(await self._submitter.cached(job.cache), job.cache).partition(b"\n")
            if int(until) > self._health.now() * 1000:
                old = Envelope.model_validate_json(body)
                kept = {"data": old.data, "next_steps": old.next_steps, "cached": True}
                # Its own repairs are reported, and what the first call's run was warned of.
                warnings = [warning for warning in old.warnings if warning not in job.warnings]
                return job.envelope("success", old.result_summary, warnings=warnings, **kept)
        return None


def _in_doubt(job: Job, cause: str) -> Reply:
    message = f"It is not known whether the call was accepted: {cause}."
    hint = "Send it again with the same Idempotency-Key, or fetch it by its call_id first."
    return Reply(to_json(job.failure(SkillcellError("outcome_unknown", message, hint).error)), 503)


def _terms(ticket: Ticket, policy: Policy) -> dict[str, Any]:
    job, shared = ticket.job, policy.quotas
    own = policy.agents[job.agent].quotas if job.agent in policy.agents else shared
    return {
        "tenant": job.tenant,
        "agent": job.agent,
        "skill": job.skill,
        "deadline_ms": str(job.deadline_ms),
        "plan": job.is_plan,
        "steps": ticket.steps,
        "open_steps": limits.OPEN_STEPS,
        "held": job.approval is not None,
        "hot_s": job.hot_s,
        "once": ticket.once,
        "once_s": ticket.once_s,
        "canary": canary_counts.key(job.canary[0]) if job.canary else "",
        "side": job.canary[1] if job.canary else "",
        "conversation": job.canary[2] if job.canary else "",
        "declines": limits.CANARY_DECLINES,
        "exposure": limits.CANARY_EXPOSURE,
        "breaker": job.breaker,
        "probe_ms": limits.BREAKER_PAUSE_S * 1000,
        "weight": shared.weight,
        "backlog_bytes": shared.backlog_mb * limits.MB,
        "skill_cap": ticket.max_concurrency or 0,
        "quotas": [
            {"rate_per_s": one.rate_per_s, "backlog": one.backlog, "concurrency": one.concurrency or 0}
            for one in (shared, own)
        ],
    }


def _refusal(job: Job, rule: str, seconds: int) -> SkillcellError:
    if rule == "canary":
        return SkillcellError("circuit_open", f"The canary of {job.skill} has as many calls as it may.", rule=rule)
    if rule == "breaker":
        message = f"{job.skill} is paused: its last {limits.BREAKER_CRASHES} calls from {job.agent} crashed."
        hint = f"It is tried again in {seconds} s. Tell its author."
        return SkillcellError("circuit_open", message, hint, rule=rule, retry_after_s=seconds)
    if rule == "tenant-plans":
        message = f"Tenant {job.tenant}'s unfinished plans would have over {limits.OPEN_STEPS} steps (rule {rule})."
        return SkillcellError(
            "rate_limited", message, "Wait for some, or cancel them.", rule=rule, retry_after_s=seconds
        )
    scope, _, quota = rule.partition("-")
    who = f"Tenant {job.tenant}" if scope == "tenant" else f"Agent {job.agent}"
    what = "calls faster than its quota allows" if quota == "rate" else "has as much waiting as its quota allows"
    return SkillcellError(
        "rate_limited", f"{who} {what} (rule {rule}).", f"Try again in {seconds} s.", rule=rule, retry_after_s=seconds
    )
