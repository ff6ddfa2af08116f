"""The worker's own checks of a job, made on a ledger that is at least as new as the dispatcher's was."""

from collections.abc import Callable

from pydantic_core import from_json

from skillcell.contract import SkillcellError
from skillcell.contract.admin import ImageRef
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.ledger.errors import older_ledger
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.queue import failures, recheck
from skillcell.core.queue.job import SkillJob
from skillcell.core.queue.records import Claim


class JobChecker:
    """Decides whether a job may still run. Each check raises the error that the caller should get."""

    def __init__(
        self,
        ledger: Ledger,
        verified: Callable[[ImageRef, Callable[[], None] | None], VerifiedRelease],
        now: Callable[[], float],
        restored_ms: int,
    ) -> None:
        self._ledger = ledger
        self._verified = verified
        self._now = now
        self._restored_ms = restored_ms

    def sync_ledger(self) -> None:
        self._ledger.sync()

    def check_claim(self, claim: Claim[SkillJob]) -> None:
        """Refuse a job that is overdue or came back with a backup, and catch up with the ledger."""
        job = claim.lease.job
        if job.accepted_ms <= self._restored_ms and not job.idempotent:
            message = f"It is not known whether {job.skill} took effect: it was still open when the backup was made."
            raise SkillcellError(
                "outcome_unknown", message, "Check what it would have changed before you call it again."
            )
        if claim.now_ms > job.deadline_ms:
            raise failures.queue_timeout(job.skill)
        if claim.ledger_cursor != self._ledger.cursor:
            self._ledger.sync()

    def authorize(self, claim: Claim[SkillJob]) -> VerifiedRelease:
        """Like `authorized_release`, and also check the policy's conditions if the ledger has changed."""
        job = claim.lease.job
        release = self.authorized_release(job)
        if not job.trial and job.ledger_version != self._ledger.version:
            catalog = self._ledger.catalog
            recheck.check_conditions(catalog, job, release.manifest, lambda: from_json(claim.input)["args"])
        return release

    def verified_release(self, job: SkillJob, before_fetch: Callable[[], None] | None = None) -> VerifiedRelease:
        """The job's release, if its signature is still trusted. `before_fetch` is called if it is not cached."""
        if self._ledger.version < job.ledger_version:
            raise older_ledger(job.ledger_version)
        release = self._verified(job.ref, before_fetch)
        if release.manifest.candidate != bool(job.trial):
            raise SkillcellError("untrusted_image", "A candidate runs only for its publisher.", rule="identity")
        return release

    def authorized_release(self, job: SkillJob) -> VerifiedRelease:
        """Like `verified_release`, and also check that its agent may still call it."""
        release = self.verified_release(job)
        if not job.trial:
            recheck.check(self._ledger.catalog, job, self._now())
        return release
