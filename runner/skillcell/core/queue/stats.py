"""Reads how many calls wait and run. Nothing here changes the queue."""

from typing import Any, NamedTuple

import redis

from skillcell.core.queue.capacity import Capacity, live_workers
from skillcell.core.redis_store import keys


class Depth(NamedTuple):
    """One tenant's calls that wait for a worker, and those that have one."""

    queued: int
    running: int


class Holdings(NamedTuple):
    """What one tenant holds of what all share: the memory limits of its running calls, and bytes of Redis."""

    pool_memory_mb: int
    redis_bytes: int


class QueueStats:
    """The queue's size, for metrics, the console and health checks."""

    def __init__(self, connection: redis.Redis) -> None:
        self._redis = connection

    def depth(self, tenant: str) -> Depth:
        counts: Any = self._redis.hmget(keys.load(tenant), "open", "busy")
        awaiting_approval: Any = self._redis.zcard(keys.approvals(tenant))
        unfinished, running = (int(count or 0) for count in counts)
        return Depth(queued=max(unfinished - running - awaiting_approval, 0), running=running)

    def holdings(self, tenant: str) -> Holdings:
        counts: Any = self._redis.hmget(keys.load(tenant), "busy-memory", "held")
        return Holdings(*(int(count or 0) for count in counts))

    def capacity(self) -> Capacity:
        """The sum over the live workers."""
        workers = live_workers(self._redis).values()
        return Capacity(slots=sum(one.slots for one in workers), memory_mb=sum(one.memory_mb for one in workers))

    def unfinished(self, tenant: str) -> int:
        """The tenant's open calls, and the steps of its open plans."""
        counts: Any = self._redis.hmget(keys.load(tenant), "open", "open-steps")
        return sum(int(count or 0) for count in counts)

    def tenants_with_backlog(self) -> set[str]:
        tenants: Any = self._redis.zrange(keys.WAITING_TENANTS, 0, -1)
        return {tenant.decode(errors="replace") for tenant in tenants}

    def worker_slots(self) -> int:
        return self.capacity().slots

    def pending_events(self) -> int:
        """Audit events that are not in the log yet."""
        count: Any = self._redis.xlen(keys.AUDIT_EVENTS)
        return int(count)
