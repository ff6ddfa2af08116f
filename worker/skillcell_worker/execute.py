"""The one job function: claim a call, check it again, run it in a cell, then end it or have it tried again."""

from contextlib import closing
from functools import partial

import redis
import structlog
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.files.store import Files
from skillcell.core.queue import failures, tracing
from skillcell.core.queue.job import SkillJob
from skillcell.core.queue.records import Claim, Records
from skillcell.core.redis_store.connection import unavailable
from skillcell_worker.cells.cell import LOST, Cell, Run
from skillcell_worker.cells.outputs import Outputs
from skillcell_worker.cells.pool import Pool
from skillcell_worker.checks import Checks
from skillcell_worker.egress.masking import Masker
from skillcell_worker.egress.session import Session
from skillcell_worker.grants import Grant, Grants
from skillcell_worker.holding import Held, Holding, ReplayedError
from skillcell_worker.images import Images
from skillcell_worker.outcome import envelope as outcomes
from skillcell_worker.outcome.envelope import Outcome
from skillcell_worker.supervisor import wire

log = structlog.get_logger()


class Executor:
    def __init__(
        self,
        records: Records,
        holding: Holding,
        checks: Checks,
        grants: Grants,
        images: Images,
        pool: Pool,
        files: Files,
    ) -> None:
        self._records, self._holding, self._checks = records, holding, checks
        self._grants, self._images, self._pool, self._files = grants, images, pool, files

    def execute(self, call_id: str) -> None:
        if claim := self._records.claim(call_id, SkillJob):
            try:
                with self._holding.hold(claim.lease) as held:
                    self._settle(claim, held, self._attempt(claim, held))
            except ReplayedError:
                self._records.discard(call_id, claim.lease.fence, claim.lease.job)

    def _attempt(self, claim: Claim[SkillJob], held: Held) -> Outcome:
        job = claim.lease.job
        try:
            self._checks.fresh(claim)
            if job.traits.only_gives_instructions:
                release, bundles = self._checks.release(job), self._images.bundles
                self._checks.conditions(claim, release)
                return outcomes.instructions(job, bundles.instructions(release), list(bundles.files(release)))
            return self._run(claim, held)
        except SkillcellError as error:
            failure = error
        except redis.RedisError as error:
            failure = unavailable(error)
        except ReplayedError:
            raise
        except Exception:
            log.exception("the worker failed", call_id=job.call_id)
            failure = SkillcellError("internal_error", "The worker failed.", "Its log has the cause.")
        code = failure.error.code
        return Outcome(
            job.failure(failure.error),
            passing=code == "unavailable" and failure.error.kind == "retryable",
            breaker_effect="crashed" if code == "skill_failed" else None,
        )

    def _settle(self, claim: Claim[SkillJob], held: Held, outcome: Outcome) -> None:
        lease, envelope = claim.lease, outcome.envelope
        safe = lease.job.idempotent or outcome.no_effect or not held.received
        delay_s = failures.retry_delay_s(lease.attempts, outage=not held.received)
        # A publisher wants to see how its candidate failed, not to wait.
        if outcome.passing and safe and delay_s is not None and not (lease.job.trial and held.received):
            self._holding.forget(lease.job)
            if self._records.retry(lease, delay_s):
                return
            envelope = lease.job.failure(failures.cancelled(lease.job.skill, started=False).error)
        if self._records.finish(lease, envelope, outcome.printed, outcome.breaker_effect, claim.now_ms):
            self._holding.remember(lease.job)

    def _run(self, claim: Claim[SkillJob], held: Held) -> Outcome:
        job, lease = claim.lease.job, claim.lease
        key = (job.tenant, job.agent, job.digest)
        while True:
            cell = self._pool.take(key)
            if cell is None:
                # If this worker dies during the wait, another may safely run the call.
                self._mark(held, started=False)
                cell = self._pool.acquire(key, self._checks.release(job))
            try:
                if not lease.started:
                    self._checks.sync()
                release = self._checks.release(job)
                self._checks.conditions(claim, release)
                grant = self._grants.of(release)
                if cell.equipment != grant.equipment:
                    # It was started with another runtime, or with a secret that has changed.
                    cell.interrupt()
                    continue
                if not lease.started or (self._records.replication.needed and not job.idempotent):
                    self._mark(held, started=True)
                run, outputs, session = self._call(cell, claim, held, grant)
            finally:
                self._pool.give_back(key, cell)
            if held.stopped and run.ending == LOST:
                outputs.close()
                raise held.stopped
            # A used cell may have given up before it read the input. A new one would only fail again.
            if held.received or cell.calls == 1:
                return outcomes.build(job, release.manifest, run, outputs, session)

    def _call(self, cell: Cell, claim: Claim[SkillJob], held: Held, grant: Grant) -> tuple[Run, Outputs, Session]:
        job, manifest = claim.lease.job, cell.release.manifest
        content = (piece for file in job.files.values() for piece in self._files.read(file))
        masker = Masker(grant.secrets.handed.values())
        outputs = Outputs(
            partial(self._files.upload, job.tenant, job.agent), manifest.limits.scratch * limits.MB, masker
        )
        session, connect = self._grants.session(job, manifest, grant)
        with self._holding.running(held, cell), closing(session):
            try:
                run = cell.call(_request(job, claim.input), content, outputs.feed, connect)
            except SkillcellError:
                # An input file could not be read, and the skill does not start without all of them.
                self._holding.take_back(held)
                raise
            if run.ending in (wire.DONE, wire.EXITED):
                session.flush()
        if run.flags & wire.UNSTARTED:
            self._holding.take_back(held)
        if grant.secrets.handed:
            printed = masker.cut if run.flags & wire.TRUNCATED else masker.whole
            run.result = bytearray(masker.whole(bytes(run.result)))
            run.stdout, run.stderr = (bytearray(printed(bytes(stream))) for stream in (run.stdout, run.stderr))
        return run, outputs, session

    def _mark(self, held: Held, started: bool) -> None:
        if not self._records.mark(held.lease, started):
            # If the lease is lost, the fence keeps this ending from being written.
            raise failures.cancelled(held.lease.job.skill, started=False)


def _request(job: SkillJob, input: bytes) -> bytes:
    head = {
        "describe": job.trial == "describe",
        "caller": {"call_id": job.call_id, "tenant": job.tenant, "agent": job.agent},
        "traceparent": job.traceparent and tracing.within_cell(job.traceparent, job.call_id),
        "files": [{"path": path, "size": one.size, "executable": one.executable} for path, one in job.files.items()],
    }
    # The input may be megabytes, and is passed on without being parsed.
    return b'%b,"input":%b}' % (to_json(head)[:-1], input)
