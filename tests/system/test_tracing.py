import asyncio

import httpx2
from mcp import Client as McpClient
from mcp.client.streamable_http import streamable_http_client
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

from tests.support.recorder import recorder
from tests.support.stack import Stack, until

CONTEXT = "import os\ndef run(args): return os.environ.get('TRACEPARENT')"
TRACE, PARENT = "ab" * 16, "cd" * 8


def test_a_trace_goes_from_the_agent_through_the_queue_into_the_cell(tmp_path):
    with (
        recorder() as (address, bodies),
        Stack(
            tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{address}", OTEL_BSP_SCHEDULE_DELAY=100
        ).running() as stack,
        httpx2.Client(base_url=stack.url, trust_env=False) as http,
    ):
        tenant = stack.tenant("acme")
        tenant.publish("context", CONTEXT)
        login = {"Authorization": f"Bearer {tenant.client().token}"}

        def spans(trace_id):
            sent = (one for body in list(bodies) for one in ExportTraceServiceRequest.FromString(body).resource_spans)
            found = (span for one in sent for scope in one.scope_spans for span in scope.spans)
            return {span.name: span for span in found if span.trace_id.hex() == trace_id}

        def seen(traceparent):
            headers = login | {"traceparent": traceparent}
            return http.post("/v1/calls", json={"skill": "context"}, headers=headers).json()["data"]

        unsampled, inside = seen(f"00-{'ef' * 16}-{PARENT}-00"), seen(f"00-{TRACE}-{PARENT}-01")
        found = until(lambda: len(spans(TRACE)) == 3 and spans(TRACE))
        call, queue, run = found["call context"], found["queue"], found["run"]
        assert (call.parent_span_id.hex(), inside) == (PARENT, f"00-{TRACE}-{run.span_id.hex()}-01")
        assert queue.parent_span_id == run.parent_span_id == call.span_id
        assert queue.start_time_unix_nano <= run.start_time_unix_nano < call.end_time_unix_nano
        assert (unsampled[-2:], spans("ef" * 16), seen("nonsense"), len(tenant.events(trace_id=TRACE))) == (
            "00",
            {},
            None,
            2,
        )

        async def over_mcp():
            async with (
                httpx2.AsyncClient(headers=login, trust_env=False) as client,
                McpClient(streamable_http_client(f"{stack.url}/mcp", http_client=client)) as session,
            ):
                result = await session.call_tool("context", {}, meta={"traceparent": f"00-{TRACE}-{PARENT}-01"})
                return result.structured_content["data"]

        assert TRACE in asyncio.run(over_mcp())
        with TracerProvider().get_tracer("agent").start_as_current_span("turn") as turn:
            plan = tenant.client().plan([{"id": "a", "skill": "context"}])
        trace_id = f"{turn.get_span_context().trace_id:032x}"
        found = until(lambda: len(spans(trace_id)) == 4 and spans(trace_id))
        assert (found["call context"].parent_span_id, trace_id in plan.steps["a"].data) == (found["plan"].span_id, True)
