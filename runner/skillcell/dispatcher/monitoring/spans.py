"""OpenTelemetry spans. They are made from each call's last event as it is logged, so a call does no work for them."""

from typing import Any

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from skillcell.core.events.types import Event
from skillcell.core.queue.tracing import span_id

_SHOWN = (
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


class Spans:
    """The standard OTEL_* variables say where they go, and which are sampled."""

    def __init__(self) -> None:
        self._sampler, self._resource = TracerProvider().sampler, Resource.create()
        if str(self._resource.attributes["service.name"]).startswith("unknown_service"):
            self._resource = self._resource.merge(Resource({"service.name": "skillcell"}))
        self._processor = BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=32_768)
        self.close = self._processor.shutdown

    def observe(self, events: list[Event]) -> None:
        for event in events:
            if event["type"] in ("call.finished", "plan.finished"):
                self._send(event)

    def _send(self, event: Event) -> None:
        given = TraceContextTextMapPropagator().extract({"traceparent": event.get("traceparent", "")})
        caller = trace.get_current_span(given).get_span_context()
        trace_id = caller.trace_id or int(event.get("trace_id") or event["call_id"], 16)
        if self._sampler.should_sample(given, trace_id, "call").decision != Decision.RECORD_AND_SAMPLE:
            return

        def context(name: str, of: str = event["call_id"]) -> trace.SpanContext:
            return trace.SpanContext(trace_id, int(span_id(of, name), 16), False, _SAMPLED)

        end = event["ended_ms"]
        start = end - event["latency_ms"]
        taken = max(end - event["worker_ms"], start)
        parent = context("call", event["plan_id"]) if "plan_id" in event else caller if caller.is_valid else None
        title = f"call {event['skill']}" if "skill" in event else "plan"
        spans = [("call", title, trace.SpanKind.SERVER, parent, start, end)]
        if event["attempts"] and not event.get("composite") and "skill" in event:
            spans.append(("queue", "queue", trace.SpanKind.INTERNAL, context("call"), start, taken))
            spans.append(("run", "run", trace.SpanKind.CONSUMER, context("call"), taken, end))
        fields: dict[str, Any] = dict(event)
        attributes = {f"skillcell.{name}": fields[name] for name in _SHOWN if name in fields}
        for name, title, kind, parent, since, until in spans:
            failed = event["outcome"] != "success" and name != "queue"
            status = trace.Status(trace.StatusCode.ERROR, event["outcome"]) if failed else trace.Status()
            times: dict[str, Any] = {"start_time": since * 1_000_000, "end_time": until * 1_000_000}
            self._processor.on_end(
                ReadableSpan(
                    title, context(name), parent, self._resource, attributes, kind=kind, status=status, **times
                )
            )
