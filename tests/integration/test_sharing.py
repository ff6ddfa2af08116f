"""Quotas, fairness, deadlines and cancellation."""

import pytest

from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from tests.support import probe
from tests.support.stack import until

LONG = {"sleep": 25}


def agents(**quotas):
    return {"bot": {"domains": ["orders"], "quotas": quotas}, "other": {"domains": ["orders"]}}


@pytest.fixture(scope="module")
def published(stack):
    tenant = stack.tenant("sharing", agents=agents())
    tenant.publish("work", probe.CODE)
    tenant.publish("single", probe.CODE, max_concurrency=1)
    return tenant


@pytest.fixture
def shop(published):
    published.apply(agents=agents())
    yield published
    # Whatever happened, every count is back at nothing.
    load = published.stack.redis.hgetall("sc:load:sharing")
    assert {value for field, value in load.items() if field.startswith((b"open", b"busy", b"bytes"))} <= {b"0"}
    assert not published.stack.redis.keys("sc:lane*:sharing*")


def submit(client, skill, args, count=1, **options):
    return [client.call(skill, args, wait_s=0, **options).call_id for _ in range(count)]


def running(shop, skill="work"):
    (call_id,) = submit(shop.client(), skill, LONG)
    until(lambda: shop.stack.redis.hget(f"sc:call:{call_id}", "started") == b"1" and busy(shop, skill))
    return call_id


def busy(shop, skill):
    return any(
        len(shop.stack.engine.api.top(cell["Id"])["Processes"]) > 1
        for cell in shop.stack.cells(f"sharing/{skill}@1.0.0")
        if cell["State"] == "running"
    )


@pytest.mark.parametrize("scope", ["tenant", "agent", "skill"])
def test_concurrency_is_capped_and_the_rest_wait(shop, scope):
    caps = {"tenant": {"quotas": {"concurrency": 1}}, "agent": {"agents": agents(concurrency=1)}, "skill": {}}
    shop.apply(**{"agents": agents(), **caps[scope]})
    ids = submit(shop.client(), "single" if scope == "skill" else "work", {"sleep": 0.15}, 5)
    assert probe.most_at_once([shop.client().wait(call_id) for call_id in ids]) == 1


def test_a_lane_at_its_cap_holds_up_no_other(shop):
    ids = submit(shop.client(), "single", LONG, 3)
    assert shop.data("work")
    assert [shop.client().cancel(call_id).error.code for call_id in ids[::-1]] == ["cancelled"] * 3


@pytest.mark.parametrize("scope", ["tenant", "agent"])
def test_past_a_backlog_or_a_rate_the_answer_is_429(shop, scope):
    def limit(**quotas):
        shop.apply(**({"agents": agents(), "quotas": quotas} if scope == "tenant" else {"agents": agents(**quotas)}))

    def post():
        with shop.client().stream("POST", "/v1/calls", {"skill": "work", "args": LONG, "wait_s": 0}) as response:
            response.read()
        return response

    for quotas, rule, allowed in (({"concurrency": 1, "backlog": 2}, "backlog", 3), ({"rate_per_s": 0.5}, "rate", 1)):
        limit(**quotas)
        until(lambda: (first := post()).status_code == 202 and shop.client().cancel(first.json()["call_id"]))
        accepted = []
        while (response := post()).status_code == 202:
            accepted.append(response.json()["call_id"])
            assert len(accepted) <= allowed
        assert (response.status_code, int(response.headers["Retry-After"]) >= 1) == (429, True)
        assert response.json()["error"]["rule"] == f"{scope}-{rule}"
        assert len(accepted) == allowed or rule == "rate"
        if scope == "agent":
            assert shop.client("other").call("work").status == "success"
        for call_id in accepted[::-1]:
            shop.client().cancel(call_id)


def test_only_the_operator_sets_a_tenants_quotas(stack, tenant):
    tenant.apply(quotas={"weight": 0.5})
    admin = Connection(stack.url, tenant.token("ada", "admin")["token"])
    with pytest.raises(SkillcellError, match="Only the operator"):
        admin.request("POST", "/v1/admin/policies", [{"tenant": tenant.name, "quotas": {"weight": 9}}])
    admin.request("POST", "/v1/admin/policies", [{"tenant": tenant.name}])
    assert stack.admin("GET", "policy", tenant=tenant.name)["quotas"]["weight"] == 0.5


def test_cancelling_stops_a_running_call_and_destroys_its_cell(shop):
    shop.data("single")
    call_id = running(shop, "single")
    with pytest.raises(SkillcellError, match="no such call"):
        shop.client("other").cancel(call_id)
    envelope = shop.client().cancel(call_id)
    assert (envelope.error.code, "while it ran" in envelope.result_summary) == ("cancelled", True)
    assert shop.client().cancel(call_id) == envelope
    assert [event["type"] for event in shop.events(call_id=call_id)] == [
        "call.accepted",
        "call.cancel_requested",
        "call.finished",
    ]
    until(lambda: not shop.stack.cells("sharing/single@1.0.0"))
    done = shop.call("single")
    assert shop.client().cancel(done.call_id) == done


def test_a_waiting_call_can_be_cancelled_and_has_a_deadline(shop):
    first, second = submit(shop.client(), "single", LONG, 2)
    cancelled = shop.client().cancel(second)
    assert (cancelled.error.code, cancelled.attempts) == ("cancelled", 0)
    late = shop.call("single", queue_timeout_s=0.3)
    assert (late.error.code, late.error.kind, late.attempts) == ("queue_timeout", "retryable", 0)
    shop.client().cancel(first)
