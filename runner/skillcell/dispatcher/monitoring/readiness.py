"""Whether a new call could run now."""

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.queue.stats import QueueStats
from skillcell.core.redis_store.health import RedisHealth
from skillcell.dispatcher.work.own_thread import SharedRun
from skillcell.dispatcher.work.spaced_run import SpacedRun


class Readiness:
    """`await check()` raises with the cause if not. Anyone may ask, so those who ask together share a check."""

    def __init__(self, redis_health: RedisHealth, ledger: Ledger, queue: QueueStats) -> None:
        self._redis_health, self._ledger, self._queue = redis_health, ledger, queue
        self.check = SpacedRun(SharedRun(self._check), limits.STRANGERS_READ_EVERY_S)

    def _check(self) -> None:
        health = self._redis_health
        health.check()
        if health.free_bytes < limits.READY_FREE_BYTES:
            message = f"Redis is full: it uses {health.used_bytes // limits.MB} of {health.max_bytes // limits.MB} MB."
            raise SkillcellError("unavailable", message, "Raise its maxmemory. /metrics shows which tenant holds what.")
        self._ledger.sync()
        if not self._queue.worker_slots():
            raise SkillcellError("unavailable", "No worker is registered.", "Start one, or see its log.")
