"""Settles the calls of workers that are gone. It runs in every dispatcher, so it needs no live worker."""

from skillcell import limits
from skillcell.calls.records import Records
from skillcell.contract import SkillcellError


class Reaper:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._delivered: set[bytes] = set()
        self._unclaimed: set[bytes] = set()

    def tick(self) -> None:
        expired, delivered = self._records.reap(self._unclaimed)
        # A worker claims within milliseconds. Delivering twice is harmless: only one claim wins.
        self._unclaimed = (self._delivered - self._unclaimed) & set(delivered)
        self._delivered = set(delivered)
        for lease in expired:
            job = lease.job
            safe = job.idempotent or not lease.started
            if safe and lease.attempts < limits.ATTEMPTS:
                self._records.requeue(lease)
                continue
            if safe:
                error = SkillcellError("unavailable", f"Every worker that took {job.skill} was lost.", "Try again.")
            else:
                error = outcome_unknown(job.skill, "Its worker was lost")
            self._records.finish(lease, job.failure(error.error))


def outcome_unknown(skill: str, cause: str) -> SkillcellError:
    return SkillcellError(
        "outcome_unknown",
        f"It is not known whether {skill} took effect. {cause} while it ran.",
        "Check what it would have changed before you call it again.",
    )
