"""Prometheus metrics. They are counted from events as those are logged, so a call does no work for them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, disable_created_metrics, generate_latest

from skillcell import limits
from skillcell.contract.errors import CODES
from skillcell.core.events.types import Event
from skillcell.dispatcher.audit.index import is_denial
from skillcell.dispatcher.audit.tallies import is_call, occurrences

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    """This dispatcher's counters. The appender calls `observe`, and a scrape calls `text`."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"skillcell_{name}", text, ("tenant", *labels), registry=registry)

        self._calls = counter("calls", "Calls that ended.", "skill", "outcome")
        self._refusals = counter("refusals", "Calls that were refused.", "outcome")
        self._denials = counter("denials", "Calls, requests and connections that a rule stopped.")
        self._work = counter("worker_seconds", "Time for which calls held a worker's slot.")
        self._latency = Histogram(
            "skillcell_call_seconds", "From acceptance to the end.", ["tenant"], buckets=_SECONDS, registry=registry
        )
        self._labelled_skills: set[tuple[str, str]] = set()

    def _skill_label(self, tenant: str, skill: str) -> str:
        """Each label value costs Prometheus a series, so only the first skills that are seen get their own."""
        if len(self._labelled_skills) < limits.METRIC_SKILLS:
            self._labelled_skills.add((tenant, skill))
        return skill if (tenant, skill) in self._labelled_skills else "_other"

    def observe(self, events: list[Event]) -> None:
        # Summed first, so that each series is updated once for the whole batch.
        counts: dict[tuple[Counter, tuple[str, ...]], float] = defaultdict(float)
        for event in events:
            tenant = event["tenant"]
            outcome = event.get("outcome", "")
            if outcome != "success" and outcome not in CODES:
                # Only the known codes become labels, so that the number of series is bounded.
                outcome = "other"
            if is_call(event):
                counts[self._calls, (tenant, self._skill_label(tenant, event["skill"]), outcome)] += 1
                counts[self._work, (tenant,)] += event["worker_ms"] / 1000
                self._latency.labels(tenant).observe(event["latency_ms"] / 1000)
            elif event["type"] == "call.refused":
                counts[self._refusals, (tenant, outcome)] += occurrences(event)
            if is_denial(event):
                counts[self._denials, (tenant,)] += occurrences(event)
        for (counter, labels), count in counts.items():
            counter.labels(*labels).inc(count)

    def text(self, gauges: Iterable[Metric], tenant: str | None) -> bytes:
        """The counters and `gauges` in Prometheus's text format. Given a tenant, only that tenant's samples."""
        return generate_latest(_TenantCollector([*self._registry.collect(), *gauges], tenant))


@dataclass
class _TenantCollector:
    """Gives Prometheus's encoder the samples of one tenant, or all of them if `tenant` is None."""

    metrics: list[Metric]
    tenant: str | None

    def collect(self) -> Iterator[Metric]:
        for metric in self.metrics:
            if self.tenant is not None:
                metric.samples = [sample for sample in metric.samples if sample.labels.get("tenant") == self.tenant]
            yield metric
