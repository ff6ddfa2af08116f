"""Whether Redis can be trusted with a new call just now, and what time it says."""

import time
from typing import Any

import redis

from skillcell.contract import SkillcellError
from skillcell.core.redis_store.connection import check_durable, redis_errors
from skillcell.core.redis_store.replication import Replication


class RedisHealth:
    """Checked on a timer, and again before a call while `usable` is false."""

    def __init__(self, connection: redis.Redis, replication: Replication) -> None:
        self._redis, self._replication = connection, replication
        self._offset = 0.0
        self.usable = False

    def now(self) -> float:
        """Redis's time, which is the only wall clock that deadlines use."""
        return time.monotonic() + self._offset

    def check(self) -> None:
        try:
            check_durable(self._redis)
            with redis_errors():
                reading: Any = self._redis.time()
                self._offset = reading[0] + reading[1] / 1e6 - time.monotonic()
                if not self._replication.has_enough_replicas():
                    hint = "Bring a replica back, or set SKILLCELL_REDIS_REPLICAS=0 to go on without."
                    raise SkillcellError(
                        "unavailable", "Redis has no replica to confirm a call.", hint, retry_after_s=1
                    )
        except SkillcellError:
            self.usable = False
            raise
        self.usable = True
