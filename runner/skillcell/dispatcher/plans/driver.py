"""A dispatcher is the worker of plans. It claims them, keeps their leases, and resumes those of one that died."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import redis
import structlog
from pydantic_core import from_json

from skillcell.contract import SkillcellError
from skillcell.core.catalog.state import unknown_tenant
from skillcell.core.catalog.verification import check_signer
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.queue import envelope_json, failures, recheck
from skillcell.core.queue.job import Job, SkillJob
from skillcell.core.queue.records import Claim, Lease, Records
from skillcell.core.queue.scripts import LeaseStatus
from skillcell.core.schema import references
from skillcell.dispatcher.plans import ending
from skillcell.dispatcher.plans.filling import Referable
from skillcell.dispatcher.plans.progress import PlanProgress
from skillcell.dispatcher.plans.running import PlanRun, StepServices
from skillcell.dispatcher.plans.shares import Owner
from skillcell.dispatcher.work.own_thread import LedgerSync, OwnThread

_TICK_S = 0.25

log = structlog.get_logger()


@dataclass
class _ActivePlan:
    lease: Lease[Job]
    owner: Owner
    task: "asyncio.Task[Any] | None"
    # None until its input is parsed. Its lease is renewed meanwhile.
    run: PlanRun | None = None
    # Whether the last renewal found it cancelled, or no longer ours.
    must_stop: bool = False
    # What Redis was last told of whether only an approver can move it on.
    saved_as_blocked: bool | None = None
    # The version of the ledger whose conditions its arguments last passed.
    conditions_passed_at: int = 0
    stopping: "asyncio.Task[None] | None" = None


class PlanDriver:
    """Runs the plans that this dispatcher has accepted, and those that no dispatcher holds.

    Renewing the leases and looking for plans each have a thread of their own. All other work on a plan waits in its
    own agent's line.
    """

    def __init__(
        self,
        services: StepServices,
        records: Records,
        progress: PlanProgress,
        ledger: Ledger,
        ledger_sync: LedgerSync,
        accepted_plans: asyncio.Queue[Job],
        now: Callable[[], float],
    ) -> None:
        self._services, self._shares, self._threads = services, services.shares, services.shares.threads
        self._records, self._progress, self._accepted_plans = records, progress, accepted_plans
        self._ledger, self._ledger_sync, self._now = ledger, ledger_sync, now
        self._renewing, self._looking = OwnThread("plan leases"), OwnThread("unclaimed plans")
        self._active: dict[str, _ActivePlan] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._tending: dict[Owner, asyncio.Task[None]] = {}

    async def start_accepted_plans(self) -> None:
        while True:
            job = await self._accepted_plans.get()
            self._start(job.call_id, Owner(job.tenant, job.agent), resumed=False)

    async def take_up_forever(self) -> None:
        """Take up any plan that waits for a dispatcher."""
        await _each_tick(self._take_up)

    async def tick_forever(self) -> None:
        """Keep the leases of the active plans, and save their progress."""
        await _each_tick(self._tick)

    async def _take_up(self) -> None:
        for plan_id, owner in (await self._looking.run(self._progress.unclaimed, self._tasks)).items():
            self._start(plan_id, owner, resumed=True)
            await asyncio.sleep(0)

    async def _tick(self) -> None:
        if not (plans := list(self._active.values())):
            return
        # One write renews them all. A plan gets a write of its own only when it has news.
        must_stop = set(await self._renewing.run(self._records.renew, [plan.lease for plan in plans]))
        by_owner: dict[Owner, list[_ActivePlan]] = defaultdict(list)
        for plan in plans:
            plan.must_stop = plan.lease.fence in must_stop
            by_owner[plan.owner].append(plan)
        for owner in by_owner.keys() - self._tending.keys():
            self._tending[owner] = asyncio.create_task(self._tend_all(owner, by_owner[owner]))

    def _start(self, plan_id: str, owner: Owner, resumed: bool) -> None:
        """Any plan that was found in Redis counts as `resumed`, because Redis is not trusted to say that it is new."""
        if plan_id not in self._tasks:
            self._tasks[plan_id] = asyncio.create_task(self._drive(plan_id, owner, resumed))

    async def _drive(self, plan_id: str, owner: Owner, resumed: bool) -> None:
        try:
            claim = await self._threads.run(*owner, self._records.claim, plan_id, Job)
            if claim is None:
                return
            lease, job = claim.lease, claim.lease.job
            plan = self._active[plan_id] = _ActivePlan(lease, Owner(job.tenant, job.agent), asyncio.current_task())
            if resumed and await self._has_ended_before(plan):
                await self._threads.run(*plan.owner, self._records.discard, plan_id, lease.fence, job)
            elif error := await self._run_or_break(plan, claim, resumed):
                await self._threads.run(*plan.owner, self._records.finish, lease, job.failure(error.error))
        except Exception:
            # Its lease runs out, and it is resumed.
            log.exception("a plan was put down", call_id=plan_id)
        finally:
            if (ended := self._active.pop(plan_id, None)) and ended.run:
                ended.run.forget_results()
            del self._tasks[plan_id]

    async def _has_ended_before(self, plan: _ActivePlan) -> bool:
        async with self._shares.turn(plan.owner):
            logged = await self._services.results.logged_types(plan.owner.tenant, plan.lease.job.call_id)
        return "plan.finished" in logged or "call.finished" in logged

    async def _run_or_break(self, plan: _ActivePlan, claim: Claim[Job], resumed: bool) -> SkillcellError | None:
        """Run the plan and end it, or else return the error to end it with."""
        job = plan.lease.job
        if not job.runs_on_dispatcher:
            return SkillcellError("internal_error", "A call was queued as a plan.", "Try again.")
        try:
            run = await self._load(plan, claim, resumed)
            await run.run_steps()
            async with self._shares.turn(plan.owner, run.result_bytes):
                return await self._finish(plan, run, claim.now_ms)
        except (redis.RedisError, SkillcellError):
            raise
        except Exception:
            # Resuming it would meet the same fault for ever, so it ends here.
            log.exception("a plan broke", call_id=job.call_id)
            hint = "Some steps may have run. The audit log has them under its plan_id."
            error = SkillcellError("internal_error", f"{job.title} could not go on.", hint, kind="fatal")
            if plan.run:
                await plan.run.stop(error)
            return error

    async def _load(self, plan: _ActivePlan, claim: Claim[Job], resumed: bool) -> PlanRun:
        job, may_have_begun = plan.lease.job, resumed or plan.lease.attempts > 1
        run = await self._shares.compute(
            plan.owner, len(claim.input), lambda: PlanRun(self._services, job, claim.input, may_have_begun)
        )
        # The run has its own copy.
        claim.input = b""
        if resumed:
            run.restore(await self._threads.run(*plan.owner, self._progress.saved_steps, job.call_id))
            await self._ledger_sync()
            # It may have been cancelled, or lost its rights, while nobody held it.
            await self._tend(plan, run)
        plan.run = run
        return run

    async def _finish(self, plan: _ActivePlan, run: PlanRun, claimed_ms: int) -> SkillcellError | None:
        lease, job = plan.lease, plan.lease.job
        if not isinstance(job, SkillJob):
            steps = await run.envelopes()

            def end_plan() -> None:
                envelope = ending.of_plan(job, steps, lease.cancelled)
                self._records.finish(lease, envelope, data=envelope_json.object_of(steps))

            await self._threads.run(*plan.owner, end_plan)
            return None

        release = self._ledger.catalog.release(job.tenant, job.skill, job.version)
        if release is None:
            return unknown_tenant(job.tenant)
        manifest = release.manifest
        needed = {reference.root for _, reference in references.find(manifest.result, run.roots)}
        known = Referable(run.roots, run.given, await run.envelopes({*needed, manifest.steps[-1].id}))

        def end_composite() -> None:
            envelope = ending.of_composite(job, manifest, known, lease.cancelled)
            self._records.finish(lease, envelope, claimed_ms=claimed_ms)

        await self._threads.run(*plan.owner, end_composite)
        return None

    async def _tend_all(self, owner: Owner, plans: list[_ActivePlan]) -> None:
        """One agent's plans are tended one at a time, beside those of other agents."""
        try:
            for plan in plans:
                if plan.run and plan.lease.job.call_id in self._active:
                    await self._tend(plan, plan.run)
        except redis.RedisError as error:
            log.warning("background work put off", work="plans", reason=str(error))
        finally:
            del self._tending[owner]

    async def _tend(self, plan: _ActivePlan, run: PlanRun) -> None:
        """Save its news, and stop it if it must stop."""
        status = await self._save(plan, run)
        plan.lease.cancelled = plan.lease.cancelled or status == "cancelled"
        if status == "lost" and plan.task:
            plan.task.cancel()
        # It is stopped again at each tick, because a step may have been on its way in at the last one.
        elif (reason := await self._reason_to_stop(plan, run)) and (plan.stopping is None or plan.stopping.done()):
            plan.stopping = asyncio.create_task(run.stop(reason))
        # This lets the stop take effect, and keeps a pass over thousands of plans from holding up the event loop.
        await asyncio.sleep(0)

    async def _save(self, plan: _ActivePlan, run: PlanRun) -> LeaseStatus:
        blocked = run.blocked_on_approval
        changed = {name: run.states[name] for name in run.unsaved}
        if not (plan.must_stop or changed or blocked != plan.saved_as_blocked):
            return "ours"
        run.unsaved.clear()
        try:
            status = await self._threads.run(*plan.owner, self._progress.save, plan.lease, changed, blocked)
        except redis.RedisError:
            run.unsaved.update(changed)
            raise
        plan.saved_as_blocked = blocked
        return status

    async def _reason_to_stop(self, plan: _ActivePlan, run: PlanRun) -> SkillcellError | None:
        job, catalog, version = plan.lease.job, self._ledger.catalog, self._ledger.version
        if plan.lease.cancelled:
            return failures.cancelled("The step", started=False)
        if not isinstance(job, SkillJob):
            return None
        # A composite skill is checked again as a worker checks any other, since trust and policy may have changed.
        try:
            release = recheck.check(catalog, job, self._now())
            check_signer(release, catalog.keys_for(release))
            if version not in (job.ledger_version, plan.conditions_passed_at):
                await self._shares.compute(
                    plan.owner,
                    len(run.args),
                    lambda: recheck.check_conditions(catalog, job, release.manifest, lambda: from_json(run.args)),
                )
                plan.conditions_passed_at = version
        except SkillcellError as error:
            return error
        return None

    async def hand_over(self) -> None:
        """At shutdown, give the leases back, so that another dispatcher need not wait for them to run out."""
        leases = [plan.lease for plan in self._active.values()]
        tasks = [*self._tasks.values(), *self._tending.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(redis.RedisError):
            for lease in leases:
                await self._renewing.run(self._records.retry, lease, 0)


async def _each_tick(work: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await work()
        except redis.RedisError as error:
            log.warning("background work put off", work="plans", reason=str(error))
        await asyncio.sleep(_TICK_S)
