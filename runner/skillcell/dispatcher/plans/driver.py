"""A dispatcher is the worker of plans. It claims them, keeps their leases, and resumes those of one that died."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import redis
import structlog

from skillcell.contract import Envelope, SkillcellError
from skillcell.core.catalog.releases import check_signer
from skillcell.core.catalog.state import unknown_tenant
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.queue import failures, recheck
from skillcell.core.queue.records import Claim, Lease, Records
from skillcell.dispatcher.calls.dispatcher import Dispatcher
from skillcell.dispatcher.calls.results import Results
from skillcell.dispatcher.plans import ending
from skillcell.dispatcher.plans.progress import Progress
from skillcell.dispatcher.plans.running import PlanRun

_TICK_S = 0.25

log = structlog.get_logger()


@dataclass
class _Held:
    lease: Lease
    run: PlanRun
    task: "asyncio.Task[Any] | None"
    waiting: bool | None = None
    stopping: "asyncio.Task[None] | None" = None


class Driver:
    def __init__(
        self,
        dispatcher: Dispatcher,
        results: Results,
        records: Records,
        progress: Progress,
        ledger: Ledger,
        now: Callable[[], float],
    ) -> None:
        self._dispatcher, self._results, self._records = dispatcher, results, records
        self._progress, self._ledger, self._now = progress, ledger, now
        self._held: dict[str, _Held] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def start(self, plan_id: str, fresh: bool = True) -> None:
        if plan_id not in self._tasks:
            self._tasks[plan_id] = asyncio.create_task(self._drive(plan_id, fresh))

    async def _drive(self, plan_id: str, fresh: bool) -> None:
        try:
            claim = await asyncio.to_thread(self._records.claim, plan_id)
            if claim and (fresh or not await self._replayed(claim.lease)):
                envelope = await self._outcome(claim, fresh)
                await asyncio.to_thread(self._records.finish, claim.lease, envelope, now_ms=claim.now_ms)
        except Exception:
            # Its lease runs out, and it is resumed.
            log.exception("a plan was put down", call_id=plan_id)
        finally:
            self._held.pop(plan_id, None)
            del self._tasks[plan_id]

    async def _replayed(self, lease: Lease) -> bool:
        job = lease.job
        if ended := bool({"plan.finished", "call.finished"} & await self._results.logged(job.tenant, job.call_id)):
            await asyncio.to_thread(self._records.discard, job.call_id, lease.fence, job)
        return ended

    async def _outcome(self, claim: Claim, fresh: bool) -> Envelope:
        job = claim.lease.job
        try:
            return await self._run(claim, fresh)
        except (redis.RedisError, SkillcellError):
            raise
        except Exception:
            # To resume it would meet the same fault for ever.
            log.exception("a plan broke", call_id=job.call_id)
            hint = "Some steps may have run. The audit log has them under its plan_id."
            error = SkillcellError("internal_error", f"{job.skill} could not go on.", hint, kind="fatal")
            if held := self._held.get(job.call_id):
                await held.run.stop(error)
            return job.failure(error.error)

    async def _run(self, claim: Claim, fresh: bool) -> Envelope:
        """Only a plan that this dispatcher has just accepted is `fresh`: Redis's word on the rest is not taken."""
        lease, job = claim.lease, claim.lease.job
        if not job.is_plan:
            return job.failure(SkillcellError("internal_error", "A call was queued as a plan.", "Try again.").error)
        run = PlanRun(self._dispatcher, self._results, job, claim.input, resumed=not fresh or lease.attempts > 1)
        held = self._held[job.call_id] = _Held(lease, run, asyncio.current_task())
        if not fresh:
            run.envelopes = await asyncio.to_thread(self._progress.load, job.call_id)
            await self._dispatcher.sync()
            await self._tend([held])
        steps = await run.all_steps()
        if job.kind == "plan":
            return ending.of_plan(job, steps, lease.cancelled)
        if (release := self._ledger.catalog.release(job.tenant, job.skill, job.version)) is None:
            return job.failure(unknown_tenant(job.tenant).error)
        return ending.of_composite(job, release.manifest, steps, lease.cancelled, run.result)

    async def tick_forever(self) -> None:
        while True:
            try:
                await self._tend(list(self._held.values()))
                for plan_id in await asyncio.to_thread(self._progress.unclaimed):
                    self.start(plan_id, fresh=False)
            except redis.RedisError as error:
                log.warning("background work put off", work="plans", reason=str(error))
            await asyncio.sleep(_TICK_S)

    async def _tend(self, plans: list[_Held]) -> None:
        # One write renews them all. A plan is written for itself only when it has news.
        stopped = await asyncio.to_thread(self._records.renew, [held.lease for held in plans]) if plans else []
        for held in plans:
            run, lease, waiting = held.run, held.lease, held.run.held
            changed, verdict = {name: run.envelopes[name] for name in run.unsaved}, "ours"
            run.unsaved.clear()
            if changed or waiting != held.waiting or lease.fence in stopped:
                try:
                    verdict = await asyncio.to_thread(self._progress.save, lease, changed, waiting)
                except redis.RedisError:
                    run.unsaved.update(changed)
                    raise
                held.waiting = waiting
            lease.cancelled = verdict == "cancelled"
            if verdict == "lost" and held.task:
                held.task.cancel()
            # Again at each tick, for a step that was being accepted just then.
            elif (why := self._reason_to_stop(lease, run)) and (held.stopping is None or held.stopping.done()):
                held.stopping = asyncio.create_task(run.stop(why))
                await asyncio.sleep(0)

    def _reason_to_stop(self, lease: Lease, run: PlanRun) -> SkillcellError | None:
        job = lease.job
        if lease.cancelled:
            return failures.cancelled("The step", started=False)
        try:
            # As a worker does for any other call: trust and policy may have changed while it waited or ran.
            if job.kind == "composite":
                release = recheck.check(self._ledger.catalog, job, self._now())
                check_signer(release, self._ledger.catalog.keys_for(release))
                if job.trust != self._ledger.version:
                    recheck.check_conditions(self._ledger.catalog, job, release.manifest, lambda: run.program.args)
        except SkillcellError as error:
            return error
        return None

    async def hand_over(self) -> None:
        """At shutdown, so that another dispatcher need not wait for the leases to run out."""
        leases, tasks = [held.lease for held in self._held.values()], list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(redis.RedisError):
            for lease in leases:
                await asyncio.to_thread(self._records.retry, lease, 0)
