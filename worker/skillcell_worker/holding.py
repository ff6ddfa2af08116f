"""The calls that this worker holds: their leases, how they are stopped, and which must not start again."""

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

# One large table is reallocated by whichever thread fills it, and so leaves a copy in each thread's heap.
_TABLES = 64


class ReplayedError(Exception):
    """Someone who can write to Redis could put a job back in the queue."""


@dataclass(slots=True)
class Held:
    lease: Lease[SkillJob]
    cell: Cell | None = None
    # Whether the skill may have had its input.
    received: bool = False
    stopped: SkillcellError | None = None


class Holding:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._held: dict[str, Held] = {}
        self._tables = [OrderedDict[str, None]() for _ in range(_TABLES)]
        self._lock = threading.RLock()

    def _spent(self, job: SkillJob) -> OrderedDict[str, None]:
        return self._tables[hash(job.call_id) % _TABLES]

    @contextmanager
    def hold(self, lease: Lease[SkillJob]) -> Iterator[Held]:
        if lease.job.call_id in self._spent(lease.job):
            raise ReplayedError
        held = self._held[lease.fence] = Held(lease)
        try:
            yield held
        finally:
            del self._held[lease.fence]

    @contextmanager
    def running(self, held: Held, cell: Cell) -> Iterator[None]:
        job = held.lease.job
        # After a stall the call may have been answered. Its caller would then look for the effect before it happens.
        stalled = time.monotonic() - held.lease.renewed_at > limits.LEASE_S / 2
        if stalled and not self._records.mark(held.lease, started=True):
            raise failures.cancelled(job.skill, started=False)
        with self._lock:
            if held.stopped:
                raise held.stopped
            if job.call_id in self._spent(job):
                raise ReplayedError
            if not job.idempotent:
                self.remember(job)
            held.cell, held.received = cell, True
        try:
            yield
        finally:
            # Under the lock, so that nobody interrupts the cell once it has gone on to another call.
            with self._lock:
                held.cell = None

    def take_back(self, held: Held) -> None:
        held.received = False
        self.forget(held.lease.job)

    def remember(self, job: SkillJob) -> None:
        with self._lock:
            spent = self._spent(job)
            spent[job.call_id] = None
            if len(spent) > limits.REMEMBERED_CALLS / _TABLES:
                spent.popitem(last=False)

    def forget(self, job: SkillJob) -> None:
        with self._lock:
            self._spent(job).pop(job.call_id, None)

    def all(self) -> list[Held]:
        return list(self._held.values())

    def stop(self, held: Held, why: SkillcellError) -> None:
        with self._lock:
            held.stopped = held.stopped or why
            if held.cell:
                held.cell.interrupt()

    def renew(self) -> None:
        for fence in self._records.renew([held.lease for held in self.all()]):
            if held := self._held.get(fence):
                # If it is the lease that is lost, the fence keeps this ending from being written.
                self.stop(held, failures.cancelled(held.lease.job.skill, held.received))
