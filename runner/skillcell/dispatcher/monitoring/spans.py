"""OpenTelemetry spans. They are made from each call's last event as it is logged, so a call does no work for them."""

from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from skillcell.core.events.types import Event
from skillcell.core.queue.tracing import span_id

# The fields of an event that become attributes of its spans.
_ATTRIBUTES = (
    "tenant",
    "agent",
    "skill",
    "version",
    "digest",
    "call_id",
    "outcome",
    "rule",
    "attempts",
    "execution_time_ms",
)
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)


class _Phase(NamedTuple):
    """One span of a call: the whole of it, its wait in the queue, or its run. Its span id follows from `name`."""

    name: str
    title: str
    kind: trace.SpanKind
    parent: trace.SpanContext | None
    start_ms: int
    end_ms: int


class Spans:
    """Exports the spans of each call that ends. The standard OTEL_* variables say where to, and which are sampled."""

    def __init__(self) -> None:
        self._sampler = TracerProvider().sampler
        self._resource = Resource.create()
        if str(self._resource.attributes["service.name"]).startswith("unknown_service"):
            self._resource = self._resource.merge(Resource({"service.name": "skillcell"}))
        self._processor = BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=32_768)
        self.close = self._processor.shutdown

    def observe(self, events: list[Event]) -> None:
        for event in events:
            if event["type"] in ("call.finished", "plan.finished"):
                self._send(event)

    def _send(self, event: Event) -> None:
        callers_context = TraceContextTextMapPropagator().extract({"traceparent": event.get("traceparent", "")})
        callers_span = trace.get_current_span(callers_context).get_span_context()
        trace_id = callers_span.trace_id or int(event.get("trace_id") or event["call_id"], 16)
        if self._sampler.should_sample(callers_context, trace_id, "call").decision != Decision.RECORD_AND_SAMPLE:
            return
        attributes: dict[str, Any] = {
            f"skillcell.{name}": value for name, value in event.items() if name in _ATTRIBUTES
        }
        for phase in _phases(event, trace_id, callers_span):
            status = trace.Status()
            if event["outcome"] != "success" and phase.name != "queue":
                status = trace.Status(trace.StatusCode.ERROR, event["outcome"])
            span = ReadableSpan(
                phase.title,
                _span_context(trace_id, event["call_id"], phase.name),
                phase.parent,
                self._resource,
                attributes,
                kind=phase.kind,
                status=status,
                start_time=phase.start_ms * 1_000_000,
                end_time=phase.end_ms * 1_000_000,
            )
            self._processor.on_end(span)


def _span_context(trace_id: int, call_id: str, name: str) -> trace.SpanContext:
    return trace.SpanContext(trace_id, int(span_id(call_id, name), 16), is_remote=False, trace_flags=_SAMPLED)


def _phases(event: Event, trace_id: int, callers_span: trace.SpanContext) -> list[_Phase]:
    end_ms = event["ended_ms"]
    start_ms = end_ms - event["latency_ms"]
    parent = None
    if "plan_id" in event:
        parent = _span_context(trace_id, event["plan_id"], "call")
    elif callers_span.is_valid:
        parent = callers_span
    title = f"call {event['skill']}" if "skill" in event else "plan"
    phases = [_Phase("call", title, trace.SpanKind.SERVER, parent, start_ms, end_ms)]

    reached_a_worker = event["attempts"] > 0 and "skill" in event and not event.get("composite")
    if reached_a_worker:
        whole_call = _span_context(trace_id, event["call_id"], "call")
        claimed_ms = max(end_ms - event["worker_ms"], start_ms)
        phases.append(_Phase("queue", "queue", trace.SpanKind.INTERNAL, whole_call, start_ms, claimed_ms))
        phases.append(_Phase("run", "run", trace.SpanKind.CONSUMER, whole_call, claimed_ms, end_ms))
    return phases
