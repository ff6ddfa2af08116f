"""The one job function: claim a call, check it again, run it in a cell, write its envelope."""

import threading
import time
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial

import redis
import structlog
from pydantic_core import to_json

from skillcell import limits
from skillcell.calls.job import Job
from skillcell.calls.records import Claim, Lease, Records
from skillcell.catalog.ledger import Ledger, rolled_back
from skillcell.catalog.releases import VerifiedRelease, check_not_revoked
from skillcell.contract import Envelope, SkillcellError
from skillcell.contract.manifest import Manifest
from skillcell.files.store import Files
from skillcell.policy import rules
from skillcell_worker.cells.cell import Cell, Run
from skillcell_worker.cells.outputs import Outputs
from skillcell_worker.cells.pool import Pool
from skillcell_worker.images import Images
from skillcell_worker.outcome import envelope as outcome
from skillcell_worker.supervisor import wire

log = structlog.get_logger()


@dataclass(slots=True)
class _Held:
    lease: Lease
    cell: Cell | None = None


class LeaseLostError(Exception):
    pass


class Executor:
    def __init__(self, records: Records, ledger: Ledger, images: Images, pool: Pool, files: Files) -> None:
        self._records, self._ledger, self._images, self._pool = records, ledger, images, pool
        self._files = files
        self._held: dict[str, _Held] = {}
        # Calls that must not start here again. Someone who can write to Redis could put them back in the queue.
        self._spent: OrderedDict[str, None] = OrderedDict()
        self._lock = threading.Lock()

    def execute(self, call_id: str) -> None:
        claim = self._records.claim(call_id)
        if claim is None:
            return
        lease = claim.lease
        if call_id in self._spent:
            self._records.discard(call_id, lease.fence)
            return
        held = self._held[lease.fence] = _Held(lease)
        try:
            self._finish(lease, *self._attempt(claim, held))
        except LeaseLostError:
            log.warning("lease lost", call_id=call_id)
        finally:
            del self._held[lease.fence]

    def _attempt(self, claim: Claim, held: _Held) -> tuple[Envelope, dict[str, str] | None]:
        job = claim.lease.job
        try:
            if claim.now_ms > job.deadline_ms:
                raise SkillcellError("timeout", f"{job.skill} did not run: it waited too long.", kind="retryable")
            if claim.ledger_length != self._ledger.cursor:
                self._ledger.sync()
            if job.kind == "instructions":
                release, bundles = self._check(job), self._images.bundles
                return outcome.instructions(job, bundles.instructions(release), list(bundles.sizes(release))), None
            manifest, run, outputs = self._run(claim, held)
            return outcome.build(job, manifest, run, outputs)[0], outcome.printed(manifest, run)
        except SkillcellError as error:
            return job.failure(error.error), None
        except (LeaseLostError, redis.RedisError):
            raise
        except Exception:
            log.exception("the worker failed", call_id=job.call_id)
            failed = SkillcellError("internal_error", "The worker failed.", "Its log has the cause.")
            return job.failure(failed.error), None

    def _check(self, job: Job) -> VerifiedRelease:
        """The worker's own verdict, on trust data at least as new as the dispatcher's."""
        catalog = self._ledger.catalog
        if self._ledger.version < job.trust:
            raise rolled_back(job.trust)
        release = self._images.verified(job.ref)
        if release.manifest.candidate != bool(job.trial):
            raise SkillcellError("untrusted_image", "A candidate runs only for its publisher.", rule="identity")
        if not job.trial:
            known = catalog.release(job.tenant, job.skill, job.version)
            if known is None or known.digest != job.digest:
                raise SkillcellError("untrusted_image", "That image was never released.", rule="identity")
            check_not_revoked(known)
            rules.authorise(catalog.policy(job.tenant), job.agent, release.manifest)
        return release

    def _run(self, claim: Claim, held: _Held) -> tuple[Manifest, Run, Outputs]:
        job = claim.lease.job
        key = (job.tenant, job.agent, job.digest)
        caller = to_json({"call_id": job.call_id, "tenant": job.tenant, "agent": job.agent})
        describe = to_json(job.trial == "describe")
        files = to_json(
            [{"path": path, "size": one.size, "executable": one.executable} for path, one in job.files.items()]
        )
        request = b'{"describe":%b,"caller":%b,"files":%b,"input":%b}' % (describe, caller, files, claim.input)
        again = False
        while True:
            cell = self._pool.take(key)
            cold = cell is None
            if cell is None:
                # If this worker dies during the wait, another may safely run the call.
                self._mark(claim.lease, started=False)
                cell = self._pool.acquire(key, self._check(job))
            try:
                if cold:
                    self._ledger.sync()
                release = self._check(job)
                if not claim.lease.started:
                    self._mark(claim.lease, started=True)
                if not job.idempotent and not again:
                    self._spend(job.call_id, lease=claim.lease)
                held.cell, again = cell, True
                outputs = Outputs(
                    partial(self._files.upload, job.tenant, job.agent), release.manifest.limits.scratch * limits.MB
                )
                content = (piece for file in job.files.values() for piece in self._files.read(file))
                run = cell.call(request, content, outputs.feed)
            finally:
                with self._lock:
                    held.cell = None
                self._pool.give_back(key, cell)
            # A used cell may have given up before it read the input. A new one would only fail again.
            if not (run.flags & wire.UNSTARTED and cell.calls > 1):
                return release.manifest, run, outputs

    def _mark(self, lease: Lease, started: bool) -> None:
        if not self._records.mark(lease, started):
            raise LeaseLostError

    def _finish(self, lease: Lease, envelope: Envelope, printed: dict[str, str] | None) -> None:
        deadline = time.monotonic() + limits.WAIT_S
        while True:
            try:
                written = self._records.finish(lease, envelope, printed)
                break
            except redis.RedisError:
                # The result exists only here, so it outwaits an outage.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)
        if written:
            self._spend(lease.job.call_id)

    def _spend(self, call_id: str, lease: Lease | None = None) -> None:
        """With a lease, this is the call's start, and a second one is refused."""
        with self._lock:
            repeated = call_id in self._spent
            self._spent[call_id] = None
            if len(self._spent) > limits.REMEMBERED_CALLS:
                self._spent.popitem(last=False)
        if repeated and lease:
            self._records.discard(call_id, lease.fence)
            raise LeaseLostError

    def renew_leases(self) -> None:
        for fence in self._records.renew([held.lease for held in list(self._held.values())]):
            # Under the lock, the cell cannot have gone on to another call.
            with self._lock:
                if (held := self._held.get(fence)) and held.cell:
                    held.cell.interrupt()
