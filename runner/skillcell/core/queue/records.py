"""A call record from the side of whoever holds its lease: a worker, the reaper, or a dispatcher that cancels."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import redis
import structlog
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import Envelope
from skillcell.contract.errors import shorten
from skillcell.contract.names import SYSTEM, new_id
from skillcell.core import events
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.queue import canary_counts, failures, scripts
from skillcell.core.queue.job import Job
from skillcell.core.redis_store.replication import Replication

_LEASE_MS = limits.LEASE_S * 1000
_NAMES = ("claim", "mark", "renew", "finish", "retry", "cancel", "decide", "reap")
_NO_CANARY = ("", 0.0, "", 0)

log = structlog.get_logger()

# What a call tells its breaker.
BreakerEffect = Literal["reset", "crashed", ""]


@dataclass(slots=True)
class Lease:
    job: Job
    fence: str
    attempts: int
    # Redis's clock less the holder's monotonic one.
    offset_ms: int
    # How long workers held the call before this lease.
    worked_ms: int = 0
    started: bool = True
    cancelled: bool = False
    overdue: bool = False
    approved: bool = False
    # By the holder's monotonic clock: Redis granted or renewed it no earlier than this.
    renewed: float = 0
    marks: int = 0
    # When a worker claimed it, by its monotonic clock.
    claimed: float | None = None


@dataclass(slots=True)
class Claim:
    lease: Lease
    input: bytes
    ledger_length: int
    now_ms: int


def _monotonic_ms() -> int:
    return time.monotonic_ns() // 1_000_000


class Records:
    def __init__(
        self, connection: redis.Redis, cipher: Cipher, replication: Replication, patience_s: float = 0
    ) -> None:
        """A worker is patient: what it knows of a call exists nowhere else, so it outwaits an outage."""
        self._redis, self._cipher, self._patience_s = connection, cipher, patience_s
        self.replication = replication
        self._scripts = {name: connection.register_script(scripts.source(name)) for name in _NAMES}

    def _run(self, name: str, *args: Any, replicated: bool = False) -> Any:
        deadline = time.monotonic() + self._patience_s
        while True:
            try:
                script = self._scripts[name]
                return self.replication.run(script, args) if replicated else script(args=args)
            except redis.RedisError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.2)

    def claim(self, call_id: str) -> Claim | None:
        fence, asked = new_id(), time.monotonic()
        found = self._run("claim", call_id, fence, _LEASE_MS)
        if found == 0:
            return None
        try:
            if found == -1:
                raise ForgedError
            job, encrypted_input, attempts, ledger_length, now_ms, approval, worked_ms = found
            opened, offset_ms = Job.decrypt(self._cipher, call_id, job), now_ms - _monotonic_ms()
            lease = Lease(opened, fence, attempts, offset_ms, worked_ms, renewed=asked, claimed=asked)
            input = opened.open_input(self._cipher, encrypted_input)
            if lease.job.approval:
                lease.job.deadline_ms = lease.job.approved_until_ms(self._cipher, input, approval)
            return Claim(lease, input, ledger_length, now_ms)
        except ForgedError:
            self.discard(call_id, fence)
            return None

    def discard(self, call_id: str, fence: str, replayed: Job | None = None) -> None:
        """Ends a job that no dispatcher sent, or that has run before."""
        log.warning("forged job refused", call_id=shorten(call_id))
        event, encrypted = events.encrypt(self._cipher, SYSTEM, "security.forged_job", call_id=shorten(call_id)), b""
        if replayed:
            unknown = failures.outcome_unknown(replayed.skill, "Its record was changed")
            encrypted = replayed.encrypt_envelope(self._cipher, to_json(replayed.failure(unknown.error)))
        no_breaker, no_cache = ("", "", 0, 0), ("", "", 0)
        if not self._run("finish", call_id, fence, encrypted, event, 60, *no_breaker, *no_cache, *_NO_CANARY, ""):
            events.record(self._redis, event)

    def mark(self, lease: Lease, started: bool) -> bool:
        """Records whether the skill may have its input. False if the call is cancelled, or no longer ours."""
        lease.started = started
        lease.marks += 1
        args, asked = (lease.job.call_id, lease.fence, int(started), lease.marks, _LEASE_MS), time.monotonic()
        if ours := bool(self._run("mark", *args, replicated=started)):
            lease.renewed = asked
        return ours

    def renew(self, leases: Iterable[Lease]) -> list[str]:
        """Returns the fences whose calls are cancelled, or no longer ours."""
        pairs = [part for lease in leases for part in (lease.job.call_id, lease.fence)]
        return [fence.decode() for fence in self._run("renew", _LEASE_MS, *pairs)] if pairs else []

    def finish(
        self,
        lease: Lease,
        envelope: Envelope,
        printed: dict[str, str] | None = None,
        breaker_effect: BreakerEffect = "",
        now_ms: int = 0,
    ) -> bool:
        job = lease.job
        envelope.attempts = lease.attempts
        body = to_json(envelope)
        cache: tuple[Any, ...] = ("", "", 0)
        if job.cache and envelope.status == "success" and not envelope.files and len(body) <= limits.CACHED_BYTES:
            # Its end is encrypted with it, so that Redis cannot keep it alive.
            until = b"%d\n" % (now_ms + job.cache_ms)
            cache = (job.cache, self._cipher.encrypt(until + body, job.cache), job.cache_ms)
        encrypted = job.encrypt_envelope(self._cipher, body)
        worked_ms = lease.worked_ms + (round((time.monotonic() - lease.claimed) * 1000) if lease.claimed else 0)
        event = job.last_event(self._cipher, envelope, body, lease.offset_ms + _monotonic_ms(), worked_ms)
        output = job.event(self._cipher, "call.printed", to_json(printed)) if printed else b""
        shown = _NO_CANARY
        if job.canary:
            shown = (*canary_counts.of(envelope, job.kind == "script"), job.canary[2], limits.CANARY_DECLINES)
        breaker = (
            job.breaker,
            "" if job.trial else breaker_effect,
            limits.BREAKER_CRASHES,
            limits.BREAKER_PAUSE_S * 1000,
        )
        written = self._run(
            "finish",
            job.call_id,
            lease.fence,
            encrypted,
            event,
            job.hot_s,
            *breaker,
            *cache,
            *shown,
            output,
            replicated=True,
        )
        facts = {"outcome": envelope.error.code if envelope.error else "success", "attempts": lease.attempts}
        log.info("call finished" if written else "lease lost", call_id=job.call_id, skill=job.skill, **facts)
        return bool(written)

    def retry(self, lease: Lease, delay_s: float) -> bool:
        """False if the call was cancelled, and so is still to be ended."""
        log.info("call to be tried again", call_id=lease.job.call_id, attempts=lease.attempts, delay_s=delay_s)
        return bool(self._run("retry", lease.job.call_id, lease.fence, int(delay_s * 1000)))

    def cancel(self, call_id: str, event: bytes) -> list[Lease]:
        fence = new_id()
        return self._leases(self._run("cancel", call_id, fence, _LEASE_MS, event), fence)

    def cancel_waiting(self, tenant: str) -> list[Lease]:
        """Takes the tenant's calls that wait for an approver, or in its backlog."""
        held: Any = self._redis.zrange(f"sc:approvals:{tenant}", 0, -1)
        lanes: Any = self._redis.lrange(f"sc:lanes:{tenant}", 0, -1)
        for lane in lanes:
            held += self._redis.lrange(b"sc:lane:%b%b" % (tenant.encode(), lane), 0, 999)
        return [lease for call_id in held for lease in self.cancel(call_id.decode(errors="replace"), b"")]

    def approve(self, job: Job, approval: bytes, deadline_ms: int, event: bytes) -> bool:
        return bool(self._run("decide", job.call_id, "", 0, event, approval, deadline_ms, replicated=True))

    def reject(self, job: Job, event: bytes) -> list[Lease]:
        fence = new_id()
        return self._leases(self._run("decide", job.call_id, fence, _LEASE_MS, event, "", 0) or [], fence)

    def reap(self, unclaimed: Iterable[bytes], expired_by_ms: int) -> tuple[list[Lease], list[bytes], int]:
        """Returns the calls whose time is up, now ours, the ids that RQ has in delivery, and Redis's time."""
        fence = new_id()
        taken, delivered, now_ms = self._run("reap", fence, _LEASE_MS, expired_by_ms, *unclaimed)
        return self._leases(taken, fence), delivered, now_ms

    def _leases(self, taken: list[Any], fence: str) -> list[Lease]:
        leases = []
        for raw_id, job, attempts, now_ms, worked_ms, *flags in taken:
            call_id = raw_id.decode(errors="replace")
            try:
                opened = Job.decrypt(self._cipher, call_id, job)
                leases.append(Lease(opened, fence, attempts, now_ms - _monotonic_ms(), worked_ms, *map(bool, flags)))
            except ForgedError:
                self.discard(call_id, fence)
        return leases
