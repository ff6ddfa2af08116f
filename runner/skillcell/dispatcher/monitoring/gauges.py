"""The metrics that are read from Redis at each scrape, instead of being counted as events pass."""

from collections.abc import Iterable

from prometheus_client.core import GaugeMetricFamily as Gauge

from skillcell.core.queue.stats import QueueStats


def queue_gauges(stats: QueueStats, tenants: Iterable[str]) -> list[Gauge]:
    queued = Gauge("skillcell_queued_calls", "Calls that wait for a worker.", labels=["tenant"])
    running = Gauge("skillcell_running_calls", "Calls that have one.", labels=["tenant"])
    for tenant in tenants:
        depth = stats.depth(tenant)
        queued.add_metric([tenant], depth.queued)
        running.add_metric([tenant], depth.running)
    return [
        queued,
        running,
        Gauge("skillcell_worker_slots", "Slots of registered workers.", stats.worker_slots()),
        Gauge("skillcell_unsealed_events", "Audit events that are not in the log yet.", stats.pending_events()),
    ]
