"""The worker's own verdict on a job, on trust data at least as new as the dispatcher's."""

from collections.abc import Callable

from pydantic_core import from_json

from skillcell.contract import SkillcellError
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.ledger.ledger import Ledger, rolled_back
from skillcell.core.queue import failures, recheck
from skillcell.core.queue.job import SkillJob
from skillcell.core.queue.records import Claim
from skillcell_worker.images import Images


class Checks:
    def __init__(self, ledger: Ledger, images: Images, now: Callable[[], float], restored_ms: int) -> None:
        self._now = now
        self._ledger, self._images, self._restored_ms = ledger, images, restored_ms
        self.sync = ledger.sync

    def fresh(self, claim: Claim[SkillJob]) -> None:
        job = claim.lease.job
        if job.accepted_ms <= self._restored_ms and not job.idempotent:
            message = f"It is not known whether {job.skill} took effect: it was still open when the backup was made."
            raise SkillcellError(
                "outcome_unknown", message, "Check what it would have changed before you call it again."
            )
        if claim.now_ms > job.deadline_ms:
            raise failures.queue_timeout(job.skill)
        if claim.ledger_position != self._ledger.cursor:
            self._ledger.sync()

    def conditions(self, claim: Claim[SkillJob], release: VerifiedRelease) -> None:
        job = claim.lease.job
        if not job.trial and job.trust != self._ledger.version:
            catalog = self._ledger.catalog
            recheck.check_conditions(catalog, job, release.manifest, lambda: from_json(claim.input)["args"])

    def release(self, job: SkillJob) -> VerifiedRelease:
        if self._ledger.version < job.trust:
            raise rolled_back(job.trust)
        release = self._images.verified(job.ref)
        if release.manifest.candidate != bool(job.trial):
            raise SkillcellError("untrusted_image", "A candidate runs only for its publisher.", rule="identity")
        if not job.trial:
            recheck.check(self._ledger.catalog, job, self._now())
        return release
