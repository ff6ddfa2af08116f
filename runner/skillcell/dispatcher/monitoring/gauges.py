"""The metrics that are read at each scrape, instead of being counted as events pass: who holds what, of how much."""

from collections.abc import Mapping, Sequence

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge

from skillcell import limits
from skillcell.contract.names import SYSTEM
from skillcell.core.queue.stats import QueueStats
from skillcell.core.redis_store.health import RedisHealth
from skillcell.dispatcher.traffic.exchange import Traffic
from skillcell.dispatcher.traffic.holder import STRANGERS


class Gauges:
    """Reads what all dispatchers share from Redis, and what is this dispatcher's own from its memory."""

    def __init__(self, stats: QueueStats, redis_health: RedisHealth, traffic: Traffic) -> None:
        self._stats, self._redis_health, self._traffic = stats, redis_health, traffic

    def read(self, tenants: Sequence[str]) -> list[Metric]:
        return [*self._shared_by_tenant(tenants), *self._totals(), *self._own([*tenants, SYSTEM, STRANGERS])]

    def _shared_by_tenant(self, tenants: Sequence[str]) -> list[Metric]:
        queued = Gauge("skillcell_queued_calls", "Calls that wait for a worker.", labels=["tenant"])
        running = Gauge("skillcell_running_calls", "Calls that have a worker's slot.", labels=["tenant"])
        pool = Gauge("skillcell_pool_held_bytes", "The memory limits of running calls.", labels=["tenant"])
        redis = Gauge("skillcell_redis_held_bytes", "Redis's memory for calls, results and events.", labels=["tenant"])
        for tenant in tenants:
            depth, holdings = self._stats.depth(tenant), self._stats.holdings(tenant)
            queued.add_metric([tenant], depth.queued)
            running.add_metric([tenant], depth.running)
            pool.add_metric([tenant], holdings.pool_memory_mb * limits.MB)
            redis.add_metric([tenant], holdings.redis_bytes)
        return [queued, running, pool, redis]

    def _totals(self) -> list[Metric]:
        stats, redis = self._stats, self._redis_health
        return [
            Gauge("skillcell_worker_slots", "Slots of registered workers.", stats.worker_slots()),
            Gauge("skillcell_pool_bytes", "The workers' memory for cells.", stats.capacity().memory_mb * limits.MB),
            Gauge("skillcell_redis_used_bytes", "The memory that Redis uses.", redis.used_bytes),
            Gauge("skillcell_redis_max_bytes", "The memory at which Redis refuses new calls.", redis.max_bytes),
            Gauge("skillcell_unsealed_events", "Audit events that are not in the log yet.", stats.pending_events()),
            Gauge("skillcell_max_connections", "Connections that this dispatcher keeps.", self._traffic.connections),
        ]

    def _own(self, tenants: Sequence[str]) -> list[Metric]:
        traffic = self._traffic
        requests = Gauge("skillcell_requests_in_flight", "Requests that are not answered yet.", labels=["tenant"])
        buffered = Gauge("skillcell_buffered_bytes", "Large bodies in memory.", labels=["tenant", "body"])
        cpu = Counter("skillcell_dispatcher_cpu_seconds", "CPU time for requests.", labels=["tenant", "where"])
        sources: list[tuple[Gauge | Counter, list[str], Mapping[str, float]]] = [
            (requests, [], traffic.tenant_requests),
            (buffered, ["request"], traffic.request_bodies.tenant_bytes),
            (buffered, ["response"], traffic.response_bodies.tenant_bytes),
            (cpu, ["loop"], traffic.loop.cpu_s),
            (cpu, ["threads"], traffic.threads.budget.total_s),
        ]
        for metric, labels, by_tenant in sources:
            for tenant in tenants:
                metric.add_metric([tenant, *labels], by_tenant.get(tenant, 0))
        return [requests, buffered, cpu]
