"""A call record from the side of whoever holds its lease: a worker, or the reaper."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import redis
import structlog
from pydantic_core import to_json

from skillcell import limits
from skillcell.calls import scripts
from skillcell.calls.job import Job
from skillcell.contract import Envelope
from skillcell.contract.errors import shorten
from skillcell.contract.names import SYSTEM, new_id
from skillcell.signing.box import Box, ForgedError
from skillcell.store import events

_LEASE_MS = limits.LEASE_S * 1000

log = structlog.get_logger()


@dataclass(slots=True)
class Lease:
    job: Job
    fence: str
    attempts: int
    started: bool = True


@dataclass(slots=True)
class Claim:
    lease: Lease
    input: bytes
    ledger_length: int
    now_ms: int


class Records:
    def __init__(self, connection: redis.Redis, box: Box) -> None:
        self._redis, self._box = connection, box
        names = ("claim", "mark", "renew", "finish", "requeue", "reap")
        self._scripts = {name: connection.register_script(scripts.source(name)) for name in names}

    def _run(self, name: str, *args: Any) -> Any:
        return self._scripts[name](args=args)

    def claim(self, call_id: str) -> Claim | None:
        fence = new_id()
        found = self._run("claim", call_id, fence, _LEASE_MS)
        if found == 0:
            return None
        try:
            if found == -1:
                raise ForgedError
            job, sealed_input, attempts, ledger_length, now_ms = found
            lease = Lease(Job.unseal(self._box, call_id, job), fence, attempts)
            return Claim(lease, self._box.open(sealed_input, f"input {call_id}"), ledger_length, now_ms)
        except ForgedError:
            self.discard(call_id, fence)
            return None

    def discard(self, call_id: str, fence: str) -> None:
        """Ends a job that no dispatcher sent."""
        log.warning("forged job refused", call_id=shorten(call_id))
        event = events.seal(self._box, SYSTEM, "security.forged_job", call_id=shorten(call_id))
        if not self._run("finish", call_id, fence, b"", event, 60):
            events.record(self._redis, event)

    def mark(self, lease: Lease, started: bool) -> bool:
        """Records whether the skill may have its input. False if the lease is lost."""
        lease.started = started
        return bool(self._run("mark", lease.job.call_id, lease.fence, int(started)))

    def renew(self, leases: Iterable[Lease]) -> list[str]:
        """Returns the fences that are lost."""
        pairs = [part for lease in leases for part in (lease.job.call_id, lease.fence)]
        return [fence.decode() for fence in self._run("renew", _LEASE_MS, *pairs)] if pairs else []

    def finish(self, lease: Lease, envelope: Envelope, printed: dict[str, str] | None = None) -> bool:
        job, error = lease.job, envelope.error
        envelope.attempts = lease.attempts
        body = to_json(envelope)
        payload = b'{"envelope":%b,"printed":%b}' % (body, to_json(printed))
        outcome = error.code if error else "success"
        facts = {"outcome": outcome, "attempts": lease.attempts, "execution_time_ms": envelope.execution_time_ms}
        event = job.event(self._box, "call.finished", payload, rule=error and error.rule, **facts)
        sealed = self._box.seal(body, f"envelope {job.call_id}")
        written = bool(self._run("finish", job.call_id, lease.fence, sealed, event, job.retention_s))
        log.info("call finished" if written else "lease lost", call_id=job.call_id, skill=job.skill, **facts)
        return written

    def requeue(self, lease: Lease) -> None:
        log.info("call queued again", call_id=lease.job.call_id, attempts=lease.attempts)
        self._run("requeue", lease.job.call_id, lease.fence)

    def reap(self, unclaimed: Iterable[bytes]) -> tuple[list[Lease], list[bytes]]:
        """Queues `unclaimed` again. Returns expired leases, now ours, and the ids that RQ has in delivery."""
        fence, leases = new_id(), []
        taken, delivered = self._run("reap", fence, _LEASE_MS, *unclaimed)
        for raw_id, job, attempts, started in taken:
            call_id = raw_id.decode(errors="replace")
            try:
                leases.append(Lease(Job.unseal(self._box, call_id, job), fence, int(attempts), started != b"0"))
            except ForgedError:
                self.discard(call_id, fence)
        return leases, delivered
