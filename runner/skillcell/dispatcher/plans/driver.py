"""A dispatcher is the worker of plans. It claims them, keeps their leases, and resumes those of one that died."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import redis
import structlog

from skillcell.contract import Envelope, SkillcellError
from skillcell.core.catalog.state import unknown_tenant
from skillcell.core.catalog.verification import check_signer
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.queue import failures, recheck
from skillcell.core.queue.job import Job, SkillJob
from skillcell.core.queue.records import Claim, Lease, Records
from skillcell.core.queue.scripts import LeaseStatus
from skillcell.dispatcher.calls.dispatcher import Dispatcher
from skillcell.dispatcher.calls.results import Results
from skillcell.dispatcher.plans import ending
from skillcell.dispatcher.plans.progress import PlanProgress
from skillcell.dispatcher.plans.running import PlanRun

_TICK_S = 0.25

log = structlog.get_logger()


@dataclass
class _ActivePlan:
    lease: Lease[Job]
    run: PlanRun
    task: "asyncio.Task[Any] | None"
    # What Redis was last told of whether only an approver can move it on.
    saved_as_blocked: bool | None = None
    stopping: "asyncio.Task[None] | None" = None


class PlanDriver:
    """Runs the plans that this dispatcher has accepted, and those that no dispatcher holds."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        results: Results,
        records: Records,
        progress: PlanProgress,
        ledger: Ledger,
        accepted_plans: asyncio.Queue[str],
        now: Callable[[], float],
    ) -> None:
        self._dispatcher, self._results, self._records = dispatcher, results, records
        self._progress, self._ledger, self._accepted_plans, self._now = progress, ledger, accepted_plans, now
        self._active: dict[str, _ActivePlan] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def start_accepted_plans(self) -> None:
        while True:
            self._start(await self._accepted_plans.get(), resumed=False)

    async def tick_forever(self) -> None:
        """Keep the leases of the active plans, and take up any plan that waits for a dispatcher."""
        while True:
            try:
                await self._renew_and_save(list(self._active.values()))
                for plan_id in await asyncio.to_thread(self._progress.unclaimed):
                    self._start(plan_id, resumed=True)
            except redis.RedisError as error:
                log.warning("background work put off", work="plans", reason=str(error))
            await asyncio.sleep(_TICK_S)

    def _start(self, plan_id: str, resumed: bool) -> None:
        """Any plan that was found in Redis counts as `resumed`, because Redis is not trusted to say that it is new."""
        if plan_id not in self._tasks:
            self._tasks[plan_id] = asyncio.create_task(self._drive(plan_id, resumed))

    async def _drive(self, plan_id: str, resumed: bool) -> None:
        try:
            claim = await asyncio.to_thread(self._records.claim, plan_id, Job)
            if claim is None:
                return
            lease = claim.lease
            if resumed and await self._has_ended_before(lease.job):
                await asyncio.to_thread(self._records.discard, plan_id, lease.fence, lease.job)
                return
            envelope = await self._outcome(claim, resumed)
            await asyncio.to_thread(self._records.finish, lease, envelope, claimed_ms=claim.now_ms)
        except Exception:
            # Its lease runs out, and it is resumed.
            log.exception("a plan was put down", call_id=plan_id)
        finally:
            self._active.pop(plan_id, None)
            del self._tasks[plan_id]

    async def _has_ended_before(self, job: Job) -> bool:
        logged = await self._results.logged_types(job.tenant, job.call_id)
        return "plan.finished" in logged or "call.finished" in logged

    async def _outcome(self, claim: Claim[Job], resumed: bool) -> Envelope:
        job = claim.lease.job
        try:
            return await self._run(claim, resumed)
        except (redis.RedisError, SkillcellError):
            raise
        except Exception:
            # Resuming it would meet the same fault for ever, so it ends here.
            log.exception("a plan broke", call_id=job.call_id)
            hint = "Some steps may have run. The audit log has them under its plan_id."
            error = SkillcellError("internal_error", f"{job.title} could not go on.", hint, kind="fatal")
            if plan := self._active.get(job.call_id):
                await plan.run.stop(error)
            return job.failure(error.error)

    async def _run(self, claim: Claim[Job], resumed: bool) -> Envelope:
        lease, job = claim.lease, claim.lease.job
        if not job.runs_on_dispatcher:
            return job.failure(SkillcellError("internal_error", "A call was queued as a plan.", "Try again.").error)
        run = PlanRun(self._dispatcher, self._results, job, claim.input, resumed=resumed or lease.attempts > 1)
        plan = self._active[job.call_id] = _ActivePlan(lease, run, asyncio.current_task())
        if resumed:
            run.envelopes = await asyncio.to_thread(self._progress.saved_steps, job.call_id)
            await asyncio.to_thread(self._ledger.sync)
            # It may have been cancelled, or lost its rights, while nobody held it.
            await self._renew_and_save([plan])
        steps = await run.all_steps()
        if not isinstance(job, SkillJob):
            return ending.of_plan(job, steps, lease.cancelled)
        release = self._ledger.catalog.release(job.tenant, job.skill, job.version)
        if release is None:
            return job.failure(unknown_tenant(job.tenant).error)
        return ending.of_composite(job, release.manifest, steps, lease.cancelled, run.result)

    async def _renew_and_save(self, plans: list[_ActivePlan]) -> None:
        if not plans:
            return
        # One write renews them all. A plan gets a write of its own only when it has news.
        must_stop = await asyncio.to_thread(self._records.renew, [plan.lease for plan in plans])
        for plan in plans:
            status = await self._save(plan, always=plan.lease.fence in must_stop)
            plan.lease.cancelled = status == "cancelled"
            if status == "lost" and plan.task:
                plan.task.cancel()
            # It is stopped again at each tick, because a step may have been on its way in at the last one.
            elif (reason := self._reason_to_stop(plan)) and (plan.stopping is None or plan.stopping.done()):
                plan.stopping = asyncio.create_task(plan.run.stop(reason))
                await asyncio.sleep(0)

    async def _save(self, plan: _ActivePlan, always: bool) -> LeaseStatus:
        run, blocked = plan.run, plan.run.blocked_on_approval
        changed = {name: run.envelopes[name] for name in run.unsaved}
        if not (always or changed or blocked != plan.saved_as_blocked):
            return "ours"
        run.unsaved.clear()
        try:
            status = await asyncio.to_thread(self._progress.save, plan.lease, changed, blocked)
        except redis.RedisError:
            run.unsaved.update(changed)
            raise
        plan.saved_as_blocked = blocked
        return status

    def _reason_to_stop(self, plan: _ActivePlan) -> SkillcellError | None:
        job, catalog = plan.lease.job, self._ledger.catalog
        if plan.lease.cancelled:
            return failures.cancelled("The step", started=False)
        if not isinstance(job, SkillJob):
            return None
        # A composite skill is checked again as a worker checks any other, since trust and policy may have changed.
        try:
            release = recheck.check(catalog, job, self._now())
            check_signer(release, catalog.keys_for(release))
            if job.trust != self._ledger.version:
                recheck.check_conditions(catalog, job, release.manifest, lambda: plan.run.program.args)
        except SkillcellError as error:
            return error
        return None

    async def hand_over(self) -> None:
        """At shutdown, give the leases back, so that another dispatcher need not wait for them to run out."""
        leases = [plan.lease for plan in self._active.values()]
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(redis.RedisError):
            for lease in leases:
                await asyncio.to_thread(self._records.retry, lease, 0)
