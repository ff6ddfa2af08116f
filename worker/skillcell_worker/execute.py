"""The steps of a call on the worker.

1. Claim it, which takes its lease.
2. Check that it is still due to run.
3. Borrow a cell for its tenant, agent and release.
4. Authorise it again, by its image's signature and the policy as it is now.
5. Run it in the cell, and turn what comes back into an envelope.
6. End it with that envelope, or queue it again if that is safe and could help.
"""

from dataclasses import dataclass

import redis
import structlog

from skillcell.contract import SkillcellError
from skillcell.core.images.bundles import Bundles
from skillcell.core.queue import failures
from skillcell.core.queue.job import SkillJob
from skillcell.core.queue.records import Claim, Records
from skillcell.core.redis_store.connection import unavailable
from skillcell_worker.active_calls import ActiveCall, ActiveCalls, ReplayedError
from skillcell_worker.cells.cell import LOST, Cell
from skillcell_worker.cells.pool import CellKey, CellPool
from skillcell_worker.entitlements import EntitlementResolver, Entitlements
from skillcell_worker.invoke import Invocation, Invoker
from skillcell_worker.job_checks import JobChecker
from skillcell_worker.outcome import envelope as outcomes
from skillcell_worker.outcome.envelope import CallOutcome
from skillcell_worker.supervisor import wire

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

    def execute(self, call_id: str) -> None:
        # 1. Claim it. RQ may deliver an id twice, but only one claim succeeds.
        claim = self.records.claim(call_id, SkillJob)
        if claim is None:
            return
        try:
            with self.active_calls.track(claim.lease) as call:
                try:
                    outcome = self._check_and_run(claim, call)  # Steps 2 to 5.
                except ReplayedError:
                    raise
                except Exception as error:
                    outcome = outcomes.of_error(claim.lease.job, _explain(error, call_id))
                self._finish_or_retry(claim, call, outcome)  # Step 6.
        except ReplayedError:
            self.records.discard(call_id, claim.lease.fence, claim.lease.job)

    def _check_and_run(self, claim: Claim[SkillJob], call: ActiveCall) -> CallOutcome:
        job = claim.lease.job
        # 2. Check that it is still due to run. A skill of instructions then needs no cell.
        self.checker.check_claim(claim)
        if job.traits.only_gives_instructions:
            release = self.checker.authorize(claim)
            return outcomes.of_instructions(job, self.bundles.instructions(release), list(self.bundles.files(release)))

        key = (job.tenant, job.agent, job.digest)
        while True:
            # 3. Borrow a cell.
            cell = self._borrow_cell(key, call)
            try:
                # 4. Authorise it. If it had to wait for the cell, the ledger may have grown meanwhile.
                if not claim.lease.started:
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
                return outcomes.of_invocation(job, release.manifest, invocation)

    def _borrow_cell(self, key: CellKey, call: ActiveCall) -> Cell:
        if cell := self.pool.take_idle(key):
            return cell
        # The claim marked the call as started. Take that back, so that if this worker dies during the wait, another
        # may safely run the call.
        self._mark(call, started=False)
        return self.pool.acquire(key, self.checker.authorized_release(call.lease.job))

    def _run_in_cell(
        self, cell: Cell, claim: Claim[SkillJob], call: ActiveCall, entitlements: Entitlements
    ) -> Invocation:
        job = claim.lease.job
        # A claim does not wait for Redis's replicas, but a mark does. Without one, a failover could lose the fact that
        # the call has started, and it would run twice.
        must_replicate = self.records.replication.needed and not job.idempotent
        if must_replicate or not claim.lease.started:
            self._mark(call, started=True)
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

    def _mark(self, call: ActiveCall, started: bool) -> None:
        if not self.records.mark(call.lease, started):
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
