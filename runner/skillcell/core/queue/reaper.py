"""Settles calls that nobody else will. It runs in every dispatcher, so it needs no live worker."""

import time

import redis

from skillcell.contract import SkillcellError
from skillcell.core.queue import failures
from skillcell.core.queue.records import Lease, Records

_UNCLAIMED_S = 2
# After Redis was away, workers get this long to renew their leases.
_GRACE_S = 3


class Reaper:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._delivered: dict[bytes, float] = {}
        self._steady_since = self._last_tick = time.monotonic()
        self._seen_ms = 0

    def tick(self) -> None:
        now = time.monotonic()
        if now - self._last_tick > _GRACE_S:
            self._steady_since = now
        self._last_tick = now
        # A worker claims within milliseconds. Delivering twice is harmless: only one claim wins.
        unclaimed = [call_id for call_id, since in self._delivered.items() if now - since > _UNCLAIMED_S]
        # As of the tick before: this request may itself sit out a stall, in which no worker could renew.
        expired_by_ms = self._seen_ms if now - self._steady_since > _GRACE_S else 0
        try:
            taken, delivered, self._seen_ms = self._records.reap(unclaimed, expired_by_ms)
        except redis.RedisError:
            self._steady_since = time.monotonic()
            raise
        self._delivered = {one: now if one in unclaimed else self._delivered.get(one, now) for one in delivered}
        for lease in taken:
            settle(self._records, lease)


def settle(records: Records, lease: Lease) -> None:
    """Ends a call that was taken from the queue or from its worker, or queues it again if that is safe."""
    job = lease.job
    if job.is_plan and lease.attempts:
        # Whoever resumes it finds the steps that were sent, and can cancel them.
        records.retry(lease, 0)
        return
    if lease.cancelled:
        error = failures.cancelled(job.skill, lease.started)
    elif lease.started and not job.idempotent:
        error = failures.outcome_unknown(job.skill, "Its worker was lost")
    elif job.approval and not lease.approved:
        message = f"Nobody approved this call of {job.skill} in time."
        error = SkillcellError("approval_expired", message, "Call it again to ask anew.", rule=job.approval.rule)
    elif lease.overdue:
        error = failures.queue_timeout(job.skill)
    elif (delay_s := failures.retry_delay_s(lease.attempts)) is None:
        error = SkillcellError("unavailable", f"Every worker that took {job.skill} was lost.", "Try again.")
    elif records.retry(lease, delay_s):
        return
    else:
        error = failures.cancelled(job.skill, lease.started)
    records.finish(lease, job.failure(error.error))
