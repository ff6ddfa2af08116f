"""A dispatcher is the worker of plans. It claims them, keeps their leases, and resumes those of one that died."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import redis
import structlog

from skillcell.calls import failures
from skillcell.calls.job import Job
from skillcell.calls.records import Claim, Lease, Records
from skillcell.catalog.ledger import Ledger
from skillcell.catalog.releases import check_not_revoked
from skillcell.contract import Envelope, SkillcellError
from skillcell.dispatch.dispatcher import Dispatcher
from skillcell.dispatch.results import Results
from skillcell.plans import ending
from skillcell.plans.program import Program
from skillcell.plans.progress import Progress
from skillcell.plans.running import Run

_TICK_S = 0.25

log = structlog.get_logger()


@dataclass
class _Held:
    lease: Lease
    run: Run
    task: "asyncio.Task[Any] | None"
    waiting: bool | None = None
    stopping: "asyncio.Task[None] | None" = None


class Driver:
    def __init__(
        self, dispatcher: Dispatcher, results: Results, records: Records, progress: Progress, ledger: Ledger
    ) -> None:
        self._dispatcher, self._results, self._records, self._progress, self._ledger = (
            dispatcher,
            results,
            records,
            progress,
            ledger,
        )
        self._held: dict[str, _Held] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def start(self, plan_id: str, fresh: bool = True) -> None:
        if plan_id not in self._tasks:
            self._tasks[plan_id] = asyncio.create_task(self._drive(plan_id, fresh))

    async def _drive(self, plan_id: str, fresh: bool) -> None:
        try:
            if claim := await asyncio.to_thread(self._records.claim, plan_id):
                envelope = await self._run(claim, fresh)
                await asyncio.to_thread(self._records.finish, claim.lease, envelope, now_ms=claim.now_ms)
        except Exception:
            # Its lease runs out, and it is resumed.
            log.exception("a plan was put down", call_id=plan_id)
        finally:
            self._held.pop(plan_id, None)
            del self._tasks[plan_id]

    async def _run(self, claim: Claim, fresh: bool) -> Envelope:
        lease, job = claim.lease, claim.lease.job
        if not job.is_plan:
            return job.failure(SkillcellError("internal_error", "A call was queued as a plan.", "Try again.").error)
        resumed = lease.attempts > 1
        run = Run(self._dispatcher, self._results, job, Program.model_validate_json(claim.input), resumed)
        held = self._held[job.call_id] = _Held(lease, run, asyncio.current_task())
        if resumed:
            run.envelopes = await asyncio.to_thread(self._progress.load, job.call_id)
        if not fresh:
            await self._dispatcher.sync()
            await self._tend([held])
        steps = await run.all_steps()
        if job.kind == "plan":
            return ending.of_plan(job, steps, lease.cancelled)
        manifest = self._ledger.catalog.skills[job.tenant][job.skill].releases[job.version].manifest
        return ending.of_composite(job, manifest, steps, lease.cancelled, run.result)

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
            changed, standing = {name: run.envelopes[name] for name in run.unsaved}, "ours"
            run.unsaved.clear()
            if changed or waiting != held.waiting or lease.fence in stopped:
                try:
                    standing = await asyncio.to_thread(self._progress.save, lease, changed, waiting)
                except redis.RedisError:
                    run.unsaved.update(changed)
                    raise
                held.waiting = waiting
            lease.cancelled = standing == "cancelled"
            if standing == "lost" and held.task:
                held.task.cancel()
            # Again at each tick, for a step that was being accepted just then.
            elif (why := self._reason_to_stop(lease)) and (held.stopping is None or held.stopping.done()):
                held.stopping = asyncio.create_task(run.stop(why))
                await asyncio.sleep(0)

    def _reason_to_stop(self, lease: Lease) -> SkillcellError | None:
        job: Job = lease.job
        if lease.cancelled:
            return failures.cancelled("The step", started=False)
        try:
            if release := self._ledger.catalog.release(job.tenant, job.skill, job.version):
                check_not_revoked(release)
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
