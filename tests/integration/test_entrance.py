"""What a real dispatcher does with a request before it reads the body, and with floods."""

import inspect
import math
import socket
from contextlib import ExitStack
from importlib import import_module
from pkgutil import iter_modules

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from skillcell import limits
from skillcell.dispatcher import http
from tests.chaos.services import Dispatcher, await_dispatcher
from tests.support.stack import until


def send_headers(stack, request, token, length=0):
    connection = socket.create_connection(("127.0.0.1", httpx2.URL(stack.url).port), timeout=20)
    headers = f"Host: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n"
    connection.sendall(f"{request} HTTP/1.1\r\n{headers}Sec-Fetch-Site: same-origin\r\n\r\n".encode())
    return connection


def status_without_the_body(stack, request, token, length=limits.MB):
    with send_headers(stack, request, token, length) as connection:
        return int(connection.recv(12)[9:])


def client_of(stack, token):
    return httpx2.Client(base_url=stack.url, headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=30)


def metric(stack, name, **labels):
    with client_of(stack, stack.operator.token) as operator:
        families = text_string_to_metric_families(operator.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == f"skillcell_{name}")
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@pytest.mark.parametrize(
    "path", ["/v1/calls", "/v1/plans", "/v1/files", "/v1/admin/policies", "/mcp", "/console/api/v1/calls"]
)
def test_a_stranger_is_refused_before_the_body_is_read(stack, path):
    assert status_without_the_body(stack, f"POST {path}", "unknown") == 401


def test_a_wrong_role_or_size_is_refused_before_the_body_is_read(stack, tenant):
    agent, auditor = tenant.token()["token"], tenant.token("x", "auditor")["token"]
    assert status_without_the_body(stack, "POST /v1/admin/policies", agent) == 403
    assert status_without_the_body(stack, "POST /v1/calls", auditor) == 403
    assert status_without_the_body(stack, "POST /v1/calls", agent, limits.REQUEST_BYTES + 1) == 413


def test_stalled_bodies_hold_only_their_agents_budget(stack, tenant):
    tenant.publish("one")
    token = tenant.token("clerk")["token"]
    with ExitStack() as connections:
        for _ in range(30):
            connections.enter_context(send_headers(stack, "POST /v1/calls", token, limits.REQUEST_BYTES))
        until(lambda: metric(stack, "requests_in_flight", tenant=tenant.name) == 30)
        until(lambda: metric(stack, "buffered_bytes", tenant=tenant.name) == limits.AGENT_BUFFER_BYTES)
        assert tenant.client().upload(b"x" * limits.MB)
    until(lambda: metric(stack, "requests_in_flight", tenant=tenant.name) == 0)
    assert metric(stack, "buffered_bytes", tenant=tenant.name) == 0


def test_clients_that_never_read_hold_only_their_agents_budget(stack, tenant):
    size = 3 * limits.MB
    tenant.publish("one", files={"big.bin": b"x" * size})
    token = tenant.token()["token"]
    with ExitStack() as connections:
        for _ in range(30):
            connections.enter_context(send_headers(stack, "GET /v1/skills/one/files/big.bin", token))
        loaded = math.ceil(limits.AGENT_BUFFER_BYTES / size)
        until(lambda: len(tenant.events(type="skill.read")) >= loaded - 1)
        assert tenant.client("clerk").search("one").trace_id
        assert len(tenant.events(type="skill.read")) <= loaded
        assert metric(stack, "requests_in_flight", tenant=tenant.name) == 30
    until(lambda: metric(stack, "buffered_bytes", tenant=tenant.name) == 0)


def test_another_dispatcher_accepts_a_new_token_at_once_and_logs_its_counts_when_it_stops(stack, tenant):
    sent = limits.REFUSAL_EVENTS_PER_MINUTE + 20
    with Dispatcher(stack) as second:
        await_dispatcher(second.url)
        with client_of(second, tenant.token()["token"]) as agent:
            assert {agent.post("/v1/calls", json={"skill": "absent"}).status_code for _ in range(sent)} == {404}
    assert sum(event.get("count", 1) for event in tenant.events(type="call.refused")) == sent


def test_a_flood_of_refusals_is_logged_as_counts_that_every_report_adds(stack, tenant):
    revoked, sent = tenant.token(), 3 * limits.REFUSAL_EVENTS_PER_MINUTE
    stack.admin("POST", f"tokens/{revoked['id']}/revoke")
    with ExitStack() as connections:
        for _ in range(sent):
            connections.enter_context(send_headers(stack, "POST /v1/calls", revoked["token"]))
        until(lambda: sum(event.get("count", 1) for event in tenant.events(type="call.refused")) == sent)
    assert len(tenant.events(type="call.refused")) < sent
    points = stack.admin("GET", "usage/overview", tenant=tenant.name)["points"]
    denied = stack.admin("GET", "audit/review", tenant=tenant.name)["denied"]
    assert sum(point["refused"] for point in points) == sum(row["count"] for row in denied) == sent
    assert [metric(stack, name, tenant=tenant.name) for name in ("refusals_total", "denials_total")] == [sent, sent]


def test_a_search_past_the_logs_budget_is_refused_and_none_is_left_out(stack, tenant):
    tenant.apply(quotas={"log_gb_per_day": 0.001})
    with client_of(stack, tenant.token()["token"]) as agent:
        answers = [agent.get("/v1/skills", params={"q": "word " * 1000}) for _ in range(20)]
    refused = answers[-1]
    assert (refused.status_code, refused.json()["error"]["rule"]) == (429, "agent-log")
    assert len(tenant.events(type="search")) == sum(answer.is_success for answer in answers) > 0
    assert tenant.client("clerk").search("word").trace_id


def test_no_route_or_dependency_runs_in_the_pool_that_all_share():
    def calls(dependant):
        yield dependant.call
        for dependency in dependant.dependencies:
            yield from calls(dependency)

    modules = [import_module(f"{http.__name__}.{module.name}") for module in iter_modules(http.__path__)]
    routes = [route for module in modules if hasattr(module, "router") for route in module.router.routes]
    found = {call if inspect.isroutine(call) else call.__call__ for route in routes for call in calls(route.dependant)}
    assert ([call for call in found if not inspect.iscoroutinefunction(call)], len(routes) > 30) == ([], True)
