"""How much the workers can run at once. Redis feeds them no call that they have no room for."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import redis

from skillcell import limits
from skillcell.contract.names import new_id
from skillcell.core.queue import scripts
from skillcell.core.redis_store import keys

# A worker that has said nothing for this long is no longer counted.
ANNOUNCEMENT_S = 15


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """What one worker can hold: calls at once, and the sum of their cells' memory limits."""

    slots: int
    memory_mb: int
    # A worker that drains takes no more calls, so it keeps no reserve.
    draining: bool = False

    @property
    def reserved_slots(self) -> int:
        if self.draining:
            return 0
        return self.slots // limits.SLOTS_FOR_ONE_RESERVED

    @property
    def reserved_memory_mb(self) -> int:
        """Room for a whole number of newcomers, which calls of tenants that already hold much may not take."""
        if self.draining:
            return 0
        return self.memory_mb // limits.POOL_MB_FOR_ONE_RESERVED * limits.NEWCOMER_MB


class Peers(NamedTuple):
    """The workers other than the one that asks."""

    workers: int
    largest_memory_mb: int


def live_workers(connection: redis.Redis) -> dict[str, Capacity]:
    """The announcements that have not lapsed, by worker. One that has stays in Redis until any worker announces."""
    entries: Any = connection.hgetall(keys.WORKERS)
    clock: Any = connection.time()
    now_ms = clock[0] * 1000 + clock[1] // 1000
    announced = {worker_id.decode(): json.loads(entry) for worker_id, entry in entries.items()}
    return {
        worker_id: Capacity(slots=entry["slots"], memory_mb=entry["memory"])
        for worker_id, entry in announced.items()
        if entry["expires"] >= now_ms
    }


class CapacityAnnouncer:
    """A worker's entry in the sum of all workers' capacity."""

    def __init__(self, connection: redis.Redis) -> None:
        self._redis, self._worker_id = connection, new_id()

    def peers(self) -> Peers:
        others = [one for worker_id, one in live_workers(self._redis).items() if worker_id != self._worker_id]
        return Peers(len(others), max((one.memory_mb for one in others), default=0))

    def announce(self, capacity: Capacity) -> None:
        """Repeat this well within `ANNOUNCEMENT_S`. A worker that drains announces only what it still holds."""
        announce = scripts.Announce(
            worker_id=self._worker_id,
            slots=capacity.slots,
            memory_mb=capacity.memory_mb,
            reserved_slots=capacity.reserved_slots,
            reserved_memory_mb=capacity.reserved_memory_mb,
            newcomer_mb=limits.NEWCOMER_MB,
            valid_ms=ANNOUNCEMENT_S * 1000,
        )
        scripts.ANNOUNCE.run(self._redis, announce)
