"""A call's record from the side of whoever holds its lease: a worker, the reaper, or a dispatcher that cancels it."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import redis
import structlog
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import Envelope, SkillcellError
from skillcell.contract.errors import shorten
from skillcell.contract.names import SYSTEM, new_id
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.events import stream
from skillcell.core.events.types import CallNoted, ForgeryFound
from skillcell.core.files.large_values import LargeValues, is_reference
from skillcell.core.queue import canary_counts, envelope_json, failures, log_budget, result_cache, scripts
from skillcell.core.queue.breaker import breaker_of
from skillcell.core.queue.job import Job, SkillJob, decrypt_job
from skillcell.core.queue.scripts import BreakerEffect
from skillcell.core.redis_store import keys
from skillcell.core.redis_store.lua import Arguments, Reply, Script
from skillcell.core.redis_store.replication import Replication

LEASE_MS = limits.LEASE_S * 1000
_KEEP_DISCARDED_S = 60
_CANCELLED_AT_ONCE = 1000
OVERDUE_AT_ONCE = 50

log = structlog.get_logger()

JobType = TypeVar("JobType", bound=Job, covariant=True)
ExpectedJob = TypeVar("ExpectedJob", bound=Job)


@dataclass(slots=True, kw_only=True)
class Lease(Generic[JobType]):
    """The right to end one call. It lapses unless it is renewed, and `fence` proves to Redis who holds it."""

    job: JobType
    fence: str
    attempts: int
    # Added to the holder's monotonic clock, this gives Redis's time.
    clock_offset_ms: int
    # How long workers held the call before this lease.
    worked_ms: int
    # Whether the skill may have had its input.
    started: bool = True
    cancelled: bool = False
    overdue: bool = False
    approved: bool = False
    # By the holder's monotonic clock: when it last asked for a renewal that was granted, and when it claimed the call.
    renewed_at: float = 0
    claimed_at: float | None = None
    marks_sent: int = 0


@dataclass(slots=True, kw_only=True)
class Claim(Generic[JobType]):
    """A call that was just leased to be run, with its input and the state of Redis at that moment."""

    lease: Lease[JobType]
    input: bytes
    ledger_cursor: str
    now_ms: int


class Expired(NamedTuple):
    """What one pass of the reaper found."""

    # The calls whose time ran out. Their leases are now the reaper's.
    leases: list[Lease[Job]]
    # The ids that RQ has delivered, and that are not claimed yet.
    delivered: list[bytes]
    now_ms: int


def _monotonic_ms() -> int:
    return time.monotonic_ns() // 1_000_000


class Records:
    """Claims, renews, retries and ends calls."""

    def __init__(
        self,
        connection: redis.Redis,
        cipher: Cipher,
        replication: Replication,
        values: LargeValues,
        retry_for_s: float = 0,
    ) -> None:
        """A worker sets `retry_for_s` to outlast an outage, because how its call ended is known nowhere else."""
        self._redis, self._cipher, self._retry_for_s = connection, cipher, retry_for_s
        self.replication, self._values = replication, values

    def _run(self, script: Script[Arguments, Reply], arguments: Arguments, replicated: bool = False) -> Reply:
        deadline = time.monotonic() + self._retry_for_s
        while True:
            try:
                return self.replication.run(script, arguments) if replicated else script.run(self._redis, arguments)
            except redis.RedisError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.2)

    def claim(self, call_id: str, expected: type[ExpectedJob]) -> Claim[ExpectedJob] | None:
        """Lease a queued call. None if someone else has it, or if it is forged or not of the `expected` type."""
        fence, asked_at = new_id(), time.monotonic()
        claimed = self._run(scripts.CLAIM, scripts.TakeLease(call_id=call_id, fence=fence, lease_ms=LEASE_MS))
        if claimed is None:
            return None
        try:
            job = decrypt_job(self._cipher, call_id, claimed.job)
        except ForgedError:
            self.discard(call_id, fence)
            return None
        if not isinstance(job, expected):
            self.discard(call_id, fence, job)
            return None
        lease = Lease(
            job=job,
            fence=fence,
            attempts=claimed.attempts,
            clock_offset_ms=claimed.now_ms - _monotonic_ms(),
            worked_ms=claimed.worked_ms,
            renewed_at=asked_at,
            claimed_at=asked_at,
        )
        if isinstance(job, SkillJob) and is_reference(claimed.input):
            # The object store may take longer than the lease lasts. The call must then be known not to have run.
            self.set_started(lease, started=False)
        try:
            input = self.input_of(job, claimed.input)
            if isinstance(job, SkillJob) and job.approval:
                job.deadline_ms = job.approved_deadline_ms(self._cipher, input, claimed.approval)
        except ForgedError:
            self.discard(call_id, fence)
            return None
        except SkillcellError as error:
            # Its input could not be read from the object store. Nothing has run, so it is safe to try again.
            delay_s = failures.retry_delay_s(lease.attempts, outage=True)
            if delay_s is None or not self.retry(lease, delay_s):
                self.finish(lease, job.failure(error.error))
            return None
        return Claim(lease=lease, input=input, ledger_cursor=claimed.ledger_cursor, now_ms=claimed.now_ms)

    def input_of(self, job: Job, stored: bytes | None) -> bytes:
        """A call's input, from the field of its record."""
        encrypted = self._values.load(stored)
        if stored and encrypted is None:
            message = f"The input of {job.title} is not in the file store."
            raise SkillcellError("unavailable", message, "Every dispatcher and worker needs the same FILES_URL.")
        return job.decrypt_input(self._cipher, encrypted)

    def discard(self, call_id: str, fence: str, real_job: Job | None = None) -> None:
        """End and report a job that no dispatcher sent, or a real one that someone put back in the queue."""
        log.warning("forged job refused", call_id=shorten(call_id))
        forgery = ForgeryFound(type="security.forged_job")
        event, envelope = stream.encrypt(self._cipher, SYSTEM, forgery, call_id=shorten(call_id)), None
        if real_job:
            unknown = failures.outcome_unknown(real_job.title, "Its record was changed")
            envelope = real_job.encrypt_envelope(self._cipher, to_json(real_job.failure(unknown.error)))
        finish = scripts.Finish(
            call_id=call_id, fence=fence, envelope=envelope, event=event, keep_result_s=_KEEP_DISCARDED_S
        )
        if not self._run(scripts.FINISH, finish):
            stream.write(self._redis, event)

    def set_started(self, lease: Lease[Job], started: bool) -> bool:
        """Record whether the skill may have its input. False if the call is cancelled, or no longer ours."""
        lease.started = started
        lease.marks_sent += 1
        asked_at = time.monotonic()
        mark = scripts.Mark(
            call_id=lease.job.call_id, fence=lease.fence, started=started, sequence=lease.marks_sent, lease_ms=LEASE_MS
        )
        if still_ours := self._run(scripts.MARK, mark, replicated=started):
            lease.renewed_at = asked_at
        return still_ours

    def renew(self, leases: Iterable[Lease[Job]]) -> list[str]:
        """Returns the fences whose calls are cancelled, or no longer ours."""
        held = [(lease.job.call_id, lease.fence) for lease in leases]
        return self._run(scripts.RENEW, scripts.Renew(leases=held, lease_ms=LEASE_MS)) if held else []

    def finish(
        self,
        lease: Lease[Job],
        envelope: Envelope,
        printed: dict[str, str] | None = None,
        breaker_effect: BreakerEffect = None,
        claimed_ms: int = 0,
        data: envelope_json.Pieces | None = None,
    ) -> bool:
        """End the call with `envelope`. False if the lease was lost. A cached result ages from `claimed_ms`.

        `data` is for data that is JSON already. It takes the place of the envelope's.
        """
        job, cipher = lease.job, self._cipher
        envelope.attempts = lease.attempts
        body = to_json(envelope)
        if data:
            body = envelope_json.with_data(body, data)
        worked_ms = lease.worked_ms
        if lease.claimed_at:
            worked_ms += round((time.monotonic() - lease.claimed_at) * 1000)
        event = job.finished_event(cipher, envelope, body, lease.clock_offset_ms + _monotonic_ms(), worked_ms)
        printed_event = job.event(cipher, CallNoted(type="call.printed"), to_json(printed)) if printed else None
        finish = scripts.Finish(
            call_id=job.call_id,
            fence=lease.fence,
            envelope=self._values.store(job.tenant, job.call_id, job.encrypt_envelope(cipher, body)),
            event=self._values.store_event(job.tenant, job.call_id, event),
            event_bytes=len(event),
            log_bytes=log_budget.cost_of(event, printed_event),
            keep_result_s=job.hot_s,
        )
        if printed_event:
            finish.printed_event = self._values.store_event(job.tenant, job.call_id, printed_event)
        if isinstance(job, SkillJob):
            finish.canary = canary_counts.result_of(job, envelope)
            if not job.trial:
                finish.breaker, finish.breaker_effect = breaker_of(job), breaker_effect
            if cache_value := result_cache.value_to_store(cipher, job, envelope, body, claimed_ms):
                finish.cache_key, finish.cache_value, finish.cache_ms = job.cache, cache_value, job.cache_ms
        written = self._run(scripts.FINISH, finish, replicated=True)
        log.info(
            "call finished" if written else "lease lost",
            call_id=job.call_id,
            skill=envelope.skill,
            outcome=envelope.error.code if envelope.error else "success",
            attempts=lease.attempts,
        )
        return written

    def retry(self, lease: Lease[Job], delay_s: float) -> bool:
        """Queue the call again after a delay. False if it was cancelled, so that the holder must end it instead."""
        log.info("call to be tried again", call_id=lease.job.call_id, attempts=lease.attempts, delay_s=delay_s)
        return self._queue_again(lease, delay_s, counts_as_attempt=True)

    def put_back(self, lease: Lease[Job], delay_s: float) -> bool:
        """As `retry`, for a call that this worker has no room for. That costs the call none of its attempts."""
        return self._queue_again(lease, delay_s, counts_as_attempt=False)

    def _queue_again(self, lease: Lease[Job], delay_s: float, counts_as_attempt: bool) -> bool:
        retry = scripts.Retry(
            call_id=lease.job.call_id,
            fence=lease.fence,
            delay_ms=int(delay_s * 1000),
            counts_as_attempt=counts_as_attempt,
        )
        return self._run(scripts.RETRY, retry)

    def cancel(self, call_id: str, event: bytes | None) -> Lease[Job] | None:
        """Ask a call to stop. Returns its lease if it is now ours to end, which it is unless it has started."""
        stop = scripts.Stop(call_id=call_id, fence=new_id(), lease_ms=LEASE_MS, event=event)
        return self._lease_of(self._run(scripts.CANCEL, stop), stop.fence)

    def cancel_waiting(self, tenant: str) -> list[Lease[Job]]:
        """Cancel and take the tenant's calls that wait for an approver, or in its backlog."""
        waiting: Any = self._redis.zrange(keys.approvals(tenant), 0, -1)
        lanes: Any = self._redis.lrange(keys.LANES_PREFIX + tenant, 0, -1)
        for lane in lanes:
            waiting += self._redis.lrange((keys.LANE_PREFIX + tenant).encode() + lane, 0, _CANCELLED_AT_ONCE - 1)
        leases = (self.cancel(call_id.decode(errors="replace"), None) for call_id in waiting)
        return [lease for lease in leases if lease]

    def approve(self, job: Job, approval: bytes, deadline_ms: int, event: bytes) -> bool:
        """False if the call no longer waits for an approver."""
        approve = scripts.Approve(call_id=job.call_id, approval=approval, deadline_ms=deadline_ms, event=event)
        return self._run(scripts.APPROVE, approve, replicated=True)

    def reject(self, job: Job, event: bytes) -> Lease[Job] | None:
        """Returns the lease by which to end the call, or None if it no longer waits for an approver."""
        stop = scripts.Stop(call_id=job.call_id, fence=new_id(), lease_ms=LEASE_MS, event=event)
        return self._lease_of(self._run(scripts.REJECT, stop), stop.fence)

    def reap(self, unclaimed: list[bytes], expired_by_ms: int) -> Expired:
        reap = scripts.Reap(
            fence=new_id(),
            lease_ms=LEASE_MS,
            expired_by_ms=expired_by_ms,
            unclaimed=unclaimed,
            most_overdue=OVERDUE_AT_ONCE,
        )
        reaped = self._run(scripts.REAP, reap)
        leases = (self._lease_of(taken, reap.fence) for taken in reaped.taken)
        return Expired([lease for lease in leases if lease], reaped.delivered, reaped.now_ms)

    def _lease_of(self, taken: scripts.Taken | None, fence: str) -> Lease[Job] | None:
        if taken is None:
            return None
        call_id = taken.call_id.decode(errors="replace")
        try:
            job = decrypt_job(self._cipher, call_id, taken.job)
        except ForgedError:
            self.discard(call_id, fence)
            return None
        return Lease(
            job=job,
            fence=fence,
            attempts=taken.attempts,
            clock_offset_ms=taken.now_ms - _monotonic_ms(),
            worked_ms=taken.worked_ms,
            started=taken.started,
            cancelled=taken.cancelled,
            overdue=taken.overdue,
            approved=taken.approved,
        )
