"""The steps of a call on the worker.

1. Claim it, which takes its lease.
2. Check that it is still due to run, and give it back if this worker has no room for it.
3. Borrow a cell for its tenant, agent and release.
4. Authorise it again, by its image's signature and the policy as it is now.
5. Run it in the cell, and turn what comes back into an envelope.
6. End it with that envelope, or queue it again if that is safe and could help.
"""

import time
from contextlib import ExitStack
from dataclasses import dataclass, field

import redis
import structlog

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.images.bundles import Bundles
from skillcell.core.queue import failures
from skillcell.core.queue.job import SkillJob
from skillcell.core.queue.records import Claim, Records
from skillcell.core.redis_store.connection import unavailable
from skillcell_worker.active_calls import ActiveCall, ActiveCalls, ReplayedError
from skillcell_worker.capacity import NoRoomError, WorkerCapacity
from skillcell_worker.cells.cell import LOST, Cell
from skillcell_worker.cells.config import extra_buffer_mb
from skillcell_worker.cells.group import SOON_S, CellKey
from skillcell_worker.cells.pool import CellPool
from skillcell_worker.entitlements import EntitlementResolver, Entitlements
from skillcell_worker.invoke import Invocation, Invoker
from skillcell_worker.job_checks import JobChecker
from skillcell_worker.outcome import envelope as outcomes
from skillcell_worker.outcome.envelope import CallOutcome
from skillcell_worker.sharing import FairSemaphore, Owner, SharedLimit
from skillcell_worker.supervisor import wire

# A call that was given back waits this long, so that one that fits no worker yet does not keep them all busy.
_PUT_BACK_S = 0.1
# The longest that a claimed call waits for its cell or its buffers.
_WAIT_S = limits.PULL_S + limits.START_S

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class Executor:
    """Takes a call from its id to its end. All of a worker's slots share one executor."""

    records: Records
    active_calls: ActiveCalls
    checker: JobChecker
    entitlements: EntitlementResolver
    bundles: Bundles
    pool: CellPool
    invoker: Invoker
    capacity: WorkerCapacity
    # In MB, for calls whose input or output may be large for the size of their cell.
    extra_buffers: SharedLimit
    # Work on a large result holds the GIL and several copies of it, so doing many at once would only delay others.
    large_results: FairSemaphore = field(default_factory=lambda: FairSemaphore(1))

    def execute(self, call_id: str) -> None:
        # 1. Claim it. RQ may deliver an id twice, but only one claim succeeds.
        claim = self.records.claim(call_id, SkillJob)
        if claim is None:
            return
        try:
            with self.active_calls.track(claim.lease) as call, ExitStack() as until_finished:
                try:
                    outcome = self._check_and_run(claim, call, until_finished)  # Steps 2 to 5.
                except NoRoomError:
                    if self.records.put_back(claim.lease, _PUT_BACK_S):
                        return
                    outcome = outcomes.of_error(claim.lease.job, failures.cancelled(claim.lease.job.skill, False))
                except ReplayedError:
                    raise
                except Exception as error:
                    outcome = outcomes.of_error(claim.lease.job, _explain(error, call_id))
                self._finish_or_retry(claim, call, outcome)  # Step 6.
        except ReplayedError:
            self.records.discard(call_id, claim.lease.fence, claim.lease.job)

    def _check_and_run(self, claim: Claim[SkillJob], call: ActiveCall, until_finished: ExitStack) -> CallOutcome:
        job = claim.lease.job
        # 2. Check that it is still due to run. A skill of instructions then needs no cell.
        self.checker.check_claim(claim)
        # The claim marked the call as started. If this worker dies during a fetch, another may safely run the call.
        manifest = self.checker.verified_release(job, lambda: self._set_started(call, started=False)).manifest
        if job.traits.only_gives_instructions:
            release = self.checker.authorize(claim)
            return outcomes.of_instructions(job, self.bundles.instructions(release), list(self.bundles.files(release)))

        owner = Owner(job.tenant, job.agent)
        with self.capacity.hold(owner, manifest.limits.memory_mb):
            if buffer_mb := extra_buffer_mb(manifest, len(claim.input)):
                self._await_buffer(owner, buffer_mb, call)
                until_finished.callback(self.extra_buffers.give_back, owner, buffer_mb)
            invocation = self._run(claim, call, (owner, job.digest))
        if invocation.result.size > limits.LARGE_RESULT_BYTES:
            until_finished.enter_context(self.large_results.hold(owner))
        return outcomes.of_invocation(job, manifest, invocation)

    def _run(self, claim: Claim[SkillJob], call: ActiveCall, key: CellKey) -> Invocation:
        while True:
            # 3. Borrow a cell.
            cell = self.pool.take_idle(key) or self._await_cell(key, call)
            try:
                # 4. Authorise it. If it had to wait for its release or the cell, the ledger may have grown meanwhile.
                waited = not claim.lease.started
                if waited:
                    self.checker.sync_ledger()
                release = self.checker.authorize(claim)
                entitlements = self.entitlements.resolve(release)
                if cell.config != entitlements.cell_config:
                    # The cell was started with another runtime, or with a secret that has since changed.
                    cell.interrupt()
                    continue
                # 5. Run it.
                invocation = self._run_in_cell(cell, claim, call, entitlements)
            finally:
                self.pool.give_back(key, cell)
            if call.stop_reason and invocation.result.ending == LOST:
                invocation.outputs.close()
                raise call.stop_reason
            # A used cell may have given up before it read the input, so another is tried. A new cell that did so
            # shows that the skill cannot start.
            if call.input_received or cell.calls == 1:
                return invocation

    def _await_buffer(self, owner: Owner, buffer_mb: int, call: ActiveCall) -> None:
        deadline = time.monotonic() + _WAIT_S
        while not self.extra_buffers.take(owner, buffer_mb):
            if call.lease.started:
                self._set_started(call, started=False)
            if call.stop_reason:
                raise call.stop_reason
            if time.monotonic() > deadline:
                raise SkillcellError("unavailable", "The worker had no room for this call's output.", "Try again.")
            time.sleep(SOON_S)

    def _await_cell(self, key: CellKey, call: ActiveCall) -> Cell:
        owner, _ = key
        waiter = self.pool.join_line(owner, self.checker.authorized_release(call.lease.job))
        call.woken = waiter.woken
        try:
            # Behind a few short calls, the wait is not worth three more requests to Redis.
            if not (call.lease.started and self.pool.expects_cell_soon(waiter) and waiter.woken.wait(SOON_S)):
                # The claim marked the call as started. Take that back, so that if this worker dies during the wait,
                # another may safely run the call.
                self._set_started(call, started=False)
                if not call.stop_reason:
                    waiter.woken.wait(_WAIT_S)
        except BaseException:
            if cell := self.pool.leave_line(waiter):
                self.pool.give_back(key, cell)
            raise
        if cell := self.pool.leave_line(waiter):
            return cell
        timed_out = SkillcellError("unavailable", "No cell came free in time.", "Try again.")
        raise call.stop_reason or waiter.error or timed_out

    def _run_in_cell(
        self, cell: Cell, claim: Claim[SkillJob], call: ActiveCall, entitlements: Entitlements
    ) -> Invocation:
        job = claim.lease.job
        # A claim does not wait for Redis's replicas, but this does. Without it, a failover could lose the fact that
        # the call has started, and it would run twice.
        must_replicate = self.records.replication.needed and not job.idempotent
        if must_replicate or not claim.lease.started:
            self._set_started(call, started=True)
        with self.active_calls.running(call, cell):
            try:
                invocation = self.invoker.invoke(cell, job, claim.input, entitlements)
            except SkillcellError:
                # An input file could not be read, and the skill does not start without all of them.
                self.active_calls.never_started(call)
                raise
        if invocation.result.flags & wire.UNSTARTED:
            self.active_calls.never_started(call)
        return invocation

    def _set_started(self, call: ActiveCall, started: bool) -> None:
        if not self.records.set_started(call.lease, started):
            # Either it was cancelled, or its lease is lost and the fence will keep this ending from being written.
            raise failures.cancelled(call.lease.job.skill, started=False)

    def _finish_or_retry(self, claim: Claim[SkillJob], call: ActiveCall, outcome: CallOutcome) -> None:
        lease, envelope = claim.lease, outcome.envelope
        delay_s = _retry_delay_s(call, outcome)
        if delay_s is not None:
            self.active_calls.allow_again(lease.job)
            if self.records.retry(lease, delay_s):
                return
            envelope = lease.job.failure(failures.cancelled(lease.job.skill, started=False).error)
        if self.records.finish(lease, envelope, outcome.printed, outcome.breaker_effect, claim.now_ms):
            self.active_calls.never_again(lease.job)


def _retry_delay_s(call: ActiveCall, outcome: CallOutcome) -> float | None:
    """How long to wait before the next attempt, or None if there must be none."""
    job = call.lease.job
    if not outcome.transient:
        return None
    if call.input_received and job.trial:
        return None  # A publisher wants to see how its candidate failed, not to wait.
    if call.input_received and not (job.idempotent or outcome.no_effect):
        return None
    return failures.retry_delay_s(call.lease.attempts, outage=not call.input_received)


def _explain(error: Exception, call_id: str) -> SkillcellError:
    """The error that the caller gets for an exception in the worker."""
    if isinstance(error, SkillcellError):
        return error
    if isinstance(error, redis.RedisError):
        return unavailable(error)
    log.exception("the worker failed", call_id=call_id)
    return SkillcellError("internal_error", "The worker failed.", "Its log has the cause.")
