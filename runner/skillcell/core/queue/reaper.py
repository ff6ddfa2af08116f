"""Ends or retries the calls that nobody else will. It runs in every dispatcher, so it needs no live worker."""

import time

import redis

from skillcell.contract import SkillcellError
from skillcell.core.queue import failures
from skillcell.core.queue.job import Job
from skillcell.core.queue.records import OVERDUE_AT_ONCE, Lease, Records

# A worker claims a call within milliseconds of popping it. Delivering it twice is harmless, since only one claim wins.
_UNCLAIMED_S = 2
# After Redis was away, workers get this long to renew their leases.
_GRACE_S = 3
# One tenant's backlog may run out all at once. It is ended in passes, each of which looks at every lease again.
_MOST_PASSES = 20


class Reaper:
    """Takes calls whose lease or deadline has run out, and puts back those that were popped but never claimed."""

    def __init__(self, records: Records) -> None:
        self._records = records
        # When each id that RQ has delivered was first seen unclaimed.
        self._delivered: dict[bytes, float] = {}
        self._reachable_since = self._last_tick = time.monotonic()
        self._last_redis_ms = 0

    def tick(self) -> None:
        for _ in range(_MOST_PASSES):
            if self._reap_once() < OVERDUE_AT_ONCE:
                break

    def _reap_once(self) -> int:
        now = time.monotonic()
        if now - self._last_tick > _GRACE_S:
            self._reachable_since = now
        self._last_tick = now
        unclaimed = [call_id for call_id, since in self._delivered.items() if now - since > _UNCLAIMED_S]
        # Leases are judged by Redis's time at the previous tick. This request may itself be held up by a stall, during
        # which no worker could renew.
        expired_by_ms = self._last_redis_ms if now - self._reachable_since > _GRACE_S else 0
        try:
            expired = self._records.reap(unclaimed, expired_by_ms)
        except redis.RedisError:
            self._reachable_since = time.monotonic()
            raise
        self._last_redis_ms = expired.now_ms
        self._delivered = {
            call_id: now if call_id in unclaimed else self._delivered.get(call_id, now) for call_id in expired.delivered
        }
        for lease in expired.leases:
            end_or_retry(self._records, lease)
        return len(expired.leases)


def end_or_retry(records: Records, lease: Lease[Job]) -> None:
    """End a call that was taken from the queue or from its worker, or queue it again if that is safe."""
    job = lease.job
    if job.runs_on_dispatcher and lease.attempts:
        # The dispatcher that resumes a plan finds the steps that were sent, and cancels them if it must.
        records.retry(lease, 0)
        return
    if lease.cancelled:
        error = failures.cancelled(job.title, lease.started)
    elif lease.started and not job.idempotent:
        error = failures.outcome_unknown(job.title, "Its worker was lost")
    elif job.approval and not lease.approved:
        message = f"Nobody approved this call of {job.title} in time."
        error = SkillcellError("approval_expired", message, "Call it again to ask anew.", rule=job.approval.rule)
    elif lease.overdue:
        error = failures.queue_timeout(job.title)
    elif (delay_s := failures.retry_delay_s(lease.attempts)) is None:
        error = SkillcellError("unavailable", f"Every worker that took {job.title} was lost.", "Try again.")
    elif records.retry(lease, delay_s):
        return
    else:
        error = failures.cancelled(job.title, lease.started)
    records.finish(lease, job.failure(error.error))
