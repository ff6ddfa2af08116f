"""What this worker can hold, how much of that its calls hold now, and what it tells Redis."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from skillcell import limits
from skillcell.core.queue.capacity import Capacity, CapacityAnnouncer, Peers
from skillcell_worker.sharing import Owner, Usage

_ANNOUNCE_EVERY_S = 2
_NOTHING = Capacity(slots=0, memory_mb=0)


class NoRoomError(Exception):
    """This worker has no room for a call, and another may have."""


def default_slots(memory_mb: int) -> int:
    """More slots than the pool can hold cells, so that memory is what runs out."""
    return min(memory_mb // limits.SMALLEST_CELL_MB + limits.SPARE_SLOTS, limits.WORKER_SLOTS)


class WorkerCapacity:
    """Counts this worker's calls and their memory limits.

    Redis feeds only calls that fit the sum of all workers' capacity. So a worker that is alone takes whatever it is
    fed, and one that has peers checks each call against its own part.
    """

    def __init__(self, total: Capacity, announcer: CapacityAnnouncer) -> None:
        self.total = total
        self._announcer = announcer
        self._peers = Peers(workers=0, largest_memory_mb=0)
        self._calls = Usage()
        self._memory = Usage()
        self._lock = threading.Lock()
        self._announced: Capacity | None = None
        self._announced_at = 0.0

    @contextmanager
    def hold(self, owner: Owner, memory_mb: int) -> Iterator[None]:
        """Count a call for the length of the block. Raises `NoRoomError` if it should go to another worker."""
        with self._lock:
            if self._peers.workers and not self._has_room(owner, memory_mb):
                raise NoRoomError
            self._calls.add(owner, 1)
            self._memory.add(owner, memory_mb)
        try:
            yield
        finally:
            with self._lock:
                self._calls.add(owner, -1)
                self._memory.add(owner, -memory_mb)

    def _has_room(self, owner: Owner, memory_mb: int) -> bool:
        total = self.total
        if memory_mb > total.memory_mb:
            # If no worker can hold it, this one tells the caller so.
            return memory_mb > self._peers.largest_memory_mb
        if not _may_take(self._calls, owner, 1, total.slots, total.reserved_slots, newcomer=1):
            return False
        return _may_take(self._memory, owner, memory_mb, total.memory_mb, total.reserved_memory_mb, limits.NEWCOMER_MB)

    def listeners(self) -> int:
        """How many threads should wait for calls. Redis serves those in turn, so fewer send more calls to peers."""
        if not self._peers.workers:
            return limits.LISTENERS
        free_mb = self.total.memory_mb - self._memory.total
        if free_mb < limits.SMALLEST_CELL_MB:
            return 0
        if free_mb < self.total.reserved_memory_mb + limits.NEWCOMER_MB:
            return 1
        return limits.LISTENERS

    def announce(self, healthy: bool, draining: bool) -> None:
        """Tell Redis what this worker offers, if that has changed or is due to be repeated. One thread calls this."""
        if not healthy:
            offered = _NOTHING
        elif draining:
            offered = Capacity(slots=self._calls.total, memory_mb=self._memory.total, draining=True)
        else:
            offered = self.total
        if offered != self._announced or time.monotonic() - self._announced_at >= _ANNOUNCE_EVERY_S:
            self._announcer.announce(offered)
            self._announced = offered
            self._announced_at = time.monotonic()
            self._peers = self._announcer.peers()

    def withdraw(self) -> None:
        self._announcer.announce(_NOTHING)


def _may_take(usage: Usage, owner: Owner, needed: int, total: int, reserved: int, newcomer: int) -> bool:
    """The rule of `may_take` in the queue's feed.lua, for one worker."""
    left = total - usage.total - needed
    if usage.total == 0 or needed == 0 or left >= reserved:
        return True
    if left < 0:
        return False
    tenant_holds = usage.tenants[owner.tenant]
    if needed <= newcomer and (tenant_holds == 0 or (usage.agents[owner] == 0 and left >= reserved / 2)):
        return True
    return tenant_holds + needed <= left / 2
