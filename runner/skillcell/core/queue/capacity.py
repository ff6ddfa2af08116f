"""How much the workers can run at once. Redis feeds them no call that they have no room for."""

from dataclasses import dataclass

import redis

from skillcell import limits
from skillcell.contract.names import new_id
from skillcell.core.queue import scripts

# A worker that has said nothing for this long is no longer counted.
ANNOUNCEMENT_S = 15


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """What one worker can hold: calls at once, and the sum of their cells' memory limits."""

    slots: int
    memory_mb: int

    @property
    def reserved_slots(self) -> int:
        return self.slots // limits.SLOTS_FOR_ONE_RESERVED

    @property
    def reserved_memory_mb(self) -> int:
        """Room for a whole number of newcomers, which calls of tenants that already hold much may not take."""
        return self.memory_mb // limits.POOL_MB_FOR_ONE_RESERVED * limits.NEWCOMER_MB


class CapacityAnnouncer:
    """A worker's entry in the sum of all workers' capacity."""

    def __init__(self, connection: redis.Redis) -> None:
        self._redis, self._worker_id = connection, new_id()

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
