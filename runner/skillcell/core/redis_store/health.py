"""Whether Redis would keep a new call safe just now, and what time it is there."""

import time
from typing import Any

import redis

from skillcell.contract import SkillcellError
from skillcell.core.redis_store.connection import check_durable, redis_errors
from skillcell.core.redis_store.replication import Replication

# For a Redis that says nothing of its limit. It is more than any has, and small enough for a script to count with.
_ASSUMED_MAX_BYTES = 2**50


class RedisHealth:
    """The result of the last check of Redis, so that a call need not ask for itself.

    A dispatcher calls `check` on a timer, and also before each call for as long as `usable` is false.
    """

    def __init__(self, connection: redis.Redis, replication: Replication) -> None:
        self._redis, self._replication = connection, replication
        self._clock_offset_s = 0.0
        self.usable = False
        self.used_bytes = self.max_bytes = 0

    @property
    def free_bytes(self) -> int:
        return max(self.max_bytes - self.used_bytes, 0)

    def now(self) -> float:
        """Redis's time in seconds. Deadlines use this one clock, so the machines' own clocks need not agree."""
        return time.monotonic() + self._clock_offset_s

    def check(self) -> None:
        """Raise unless Redis answers, is durable and has its replicas."""
        try:
            check_durable(self._redis)
            with redis_errors():
                reading: Any = self._redis.time()
                seconds, microseconds = reading
                self._clock_offset_s = seconds + microseconds / 1e6 - time.monotonic()
                memory: Any = self._redis.info("memory")
                self.used_bytes = memory["used_memory"] - memory.get("mem_not_counted_for_evict", 0)
                # With no limit of its own, Redis has the machine's.
                self.max_bytes = memory["maxmemory"] or memory.get("total_system_memory") or _ASSUMED_MAX_BYTES
                if not self._replication.has_enough_replicas():
                    hint = "Bring a replica back, or set SKILLCELL_REDIS_REPLICAS=0 to go on without."
                    raise SkillcellError(
                        "unavailable", "Redis has no replica to confirm a call.", hint, retry_after_s=1
                    )
        except SkillcellError:
            self.usable = False
            raise
        self.usable = True
