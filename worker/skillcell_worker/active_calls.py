"""The calls that this worker has claimed: renewing their leases, stopping them, and never starting one twice."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.queue import failures
from skillcell.core.queue.job import SkillJob
from skillcell.core.queue.records import Lease, Records
from skillcell_worker.cells.cell import Cell

# The ids of past calls are spread over many small tables. One large table would be reallocated by whichever thread
# filled it, and would leave a freed copy in each thread's heap.
_SHARDS = 64


class ReplayedError(Exception):
    """This worker has already run the call, so someone who can write to Redis has put it back in the queue."""


@dataclass(slots=True)
class ActiveCall:
    """A call whose lease this worker holds."""

    lease: Lease[SkillJob]
    # Set only while the call is running there.
    cell: Cell | None = None
    # Whether the skill may have had its input, and so may have had an effect.
    input_received: bool = False
    # Set once it has had to wait for a cell. Stopping the call ends that wait.
    woken: threading.Event | None = None
    stop_reason: SkillcellError | None = None


class ActiveCalls:
    """All of a worker's active calls, and the ids of recent ones that must not run again. It is thread-safe."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._by_fence: dict[str, ActiveCall] = {}
        self._past_ids = [OrderedDict[str, None]() for _ in range(_SHARDS)]
        self._lock = threading.RLock()

    @contextmanager
    def track(self, lease: Lease[SkillJob]) -> Iterator[ActiveCall]:
        """Keep the lease renewed for the length of the block."""
        self._refuse_replay(lease.job)
        call = self._by_fence[lease.fence] = ActiveCall(lease)
        try:
            yield call
        finally:
            del self._by_fence[lease.fence]

    @contextmanager
    def running(self, call: ActiveCall, cell: Cell) -> Iterator[None]:
        """Wraps the sending of a call to its cell. Raises if it may no longer start; inside, `stop` ends the cell."""
        job = call.lease.job
        # If this worker was stalled, the reaper may have ended the call as `outcome_unknown`. Its caller could then
        # look for the effect, find none, and call again, so the lease is confirmed before the skill starts.
        stalled = time.monotonic() - call.lease.renewed_at > limits.LEASE_S / 2
        if stalled and not self._records.set_started(call.lease, started=True):
            raise failures.cancelled(job.skill, started=False)
        with self._lock:
            if call.stop_reason:
                raise call.stop_reason
            self._refuse_replay(job)
            if not job.idempotent:
                self.never_again(job)
            call.cell = cell
            call.input_received = True
        try:
            yield
        finally:
            # Under the lock, so that nobody interrupts the cell once it has gone on to another call.
            with self._lock:
                call.cell = None

    def never_started(self, call: ActiveCall) -> None:
        """Record that the skill did not get its input after all."""
        call.input_received = False
        self.allow_again(call.lease.job)

    def all(self) -> list[ActiveCall]:
        return list(self._by_fence.values())

    def stop(self, call: ActiveCall, reason: SkillcellError) -> None:
        with self._lock:
            if call.stop_reason is None:
                call.stop_reason = reason
            if call.woken:
                call.woken.set()
            if call.cell:
                call.cell.interrupt()

    def renew_leases(self) -> None:
        """Renew every lease, and stop each call that was cancelled or is no longer ours."""
        for fence in self._records.renew([call.lease for call in self.all()]):
            if call := self._by_fence.get(fence):
                # If the lease is lost, the fence keeps this ending from being written.
                self.stop(call, failures.cancelled(call.lease.job.skill, call.input_received))

    def never_again(self, job: SkillJob) -> None:
        """Refuse this call if it is delivered again. Only the most recent ids are remembered."""
        with self._lock:
            shard = self._shard(job)
            shard[job.call_id] = None
            if len(shard) > limits.REMEMBERED_CALLS / _SHARDS:
                shard.popitem(last=False)

    def allow_again(self, job: SkillJob) -> None:
        with self._lock:
            self._shard(job).pop(job.call_id, None)

    def _refuse_replay(self, job: SkillJob) -> None:
        if job.call_id in self._shard(job):
            raise ReplayedError

    def _shard(self, job: SkillJob) -> OrderedDict[str, None]:
        return self._past_ids[hash(job.call_id) % _SHARDS]
