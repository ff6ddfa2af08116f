import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from skillcell.contract import SkillcellError
from tests.support import probe
from tests.support.stack import until

AGENTS = {name: {"domains": ["orders"]} for name in ("bot", "other", "third")}
PASSING = {"kind": "retryable"}


@pytest.fixture(scope="module")
def shop(stack):
    tenant = stack.tenant("retries", agents=AGENTS)
    tenant.publish("pay", probe.CODE)
    tenant.publish("look", probe.CODE, idempotent=True)
    tenant.publish("cached", probe.CODE, idempotent=True, cache_ttl_s=2)
    return tenant


def test_only_what_is_safe_and_could_help_is_tried_again(shop):
    cases = [
        ("look", {"error": PASSING}, 4, "retryable"),
        ("look", {"raise": "ConnectionResetError(104, 'reset')"}, 4, "retryable"),
        ("pay", {"error": PASSING | {"no_effect": True}}, 4, "retryable"),
        ("pay", {"error": PASSING}, 1, "retryable"),
        ("pay", {"raise": "ConnectionResetError(104, 'reset')"}, 1, "fatal"),
        ("look", {"error": {"no_effect": True}}, 1, "correctable"),
        ("look", {"error": {"kind": "fatal"}}, 1, "fatal"),
        ("look", {"raise": "ValueError"}, 1, "fatal"),
    ]
    ids = [shop.call(skill, args, wait_s=0).call_id for skill, args, *_ in cases]
    ended = [shop.client().wait(call_id) for call_id in ids]
    assert [(one.attempts, one.error.kind) for one in ended] == [case[2:] for case in cases]
    assert all(len(probe.final_events(shop, call_id)) == 1 for call_id in ids)
    assert "may have had an effect" in ended[3].error.hint
    assert shop.data("pay")


def test_a_passing_failure_ends_in_success(shop):
    shop.data("look")
    envelope = shop.call("look", {"error": PASSING, "until": time.time() + 1})
    assert (envelope.status, envelope.attempts > 1) == ("success", True)


def test_a_breaker_trips_for_crashes_only_for_that_caller_and_recovers(shop):
    other = shop.client("other")
    for args in ({"error": {}}, [], {"error": {"kind": "fatal"}}):
        assert {other.call("pay", args).error.code for _ in range(10)} <= {"skill_failed", "invalid_args"}
    codes = [other.call("pay", {"raise": "KeyError"}).error for _ in range(9)]
    assert [error.code for error in codes] == ["skill_failed"] * 8 + ["circuit_open"]
    assert (codes[-1].kind, codes[-1].retry_after_s > 0) == ("retryable", True)
    assert shop.data("pay")
    until(lambda: other.call("pay").status == "success")
    assert other.call("pay", {"raise": "KeyError"}).error.code == "skill_failed"


def test_an_idempotency_key_runs_a_call_once_also_when_concurrent(shop):
    def pay(args):
        return shop.call("pay", args, idempotency_key="order-1")

    with ThreadPoolExecutor(8) as pool:
        envelopes = list(pool.map(pay, [{"sleep": 0.2, "echo": 1}] * 8))
    envelopes.append(pay({"echo": 1, "sleep": 0.2}))
    assert len({(one.call_id, one.data["run"]) for one in envelopes}) == 1
    types = [event["type"] for event in shop.events(call_id=envelopes[0].call_id)]
    assert [types.count(f"call.{one}") for one in ("accepted", "finished", "repeated")] == [1, 1, 8]
    assert pay({"sleep": 0.2, "echo": 2}).error.code == "conflict"
    theirs = shop.client("other").call("pay", {"sleep": 0.2, "echo": 1}, idempotency_key="order-1")
    assert theirs.data["run"] != envelopes[0].data["run"]


def test_the_header_is_an_idempotency_key_too(shop):
    def post():
        client = shop.client()
        return client._http.post(
            f"{client.url}/v1/calls", json={"skill": "pay"}, headers={"Idempotency-Key": "h"}
        ).json()

    assert post()["call_id"] == post()["call_id"]


def test_a_cached_result_is_audited_short_lived_and_never_passes_a_check(stack, shop, tenant):
    first = shop.call("cached", {"echo": 1})
    first = first if shop.call("cached", {"echo": 1}).cached else shop.call("cached", {"echo": 1})
    hit = shop.call("cached", {"echo": 1})
    assert (hit.cached, hit.data, hit.call_id != first.call_id) == (True, first.data, True)
    assert probe.final_events(shop, hit.call_id)[0]["cached"]
    assert shop.client().wait(hit.call_id).data == hit.data
    shop.apply(agents=AGENTS | {"bot": {}})
    assert shop.call("cached", {"echo": 1}).error.code == "forbidden"
    shop.apply(agents=AGENTS)
    assert not shop.call("cached", {"echo": 2}).cached
    assert not shop.call("cached", {"echo": 1}, context={"user": 1}).cached
    assert not shop.client("third").call("cached", {"echo": 1}).cached
    until(lambda: shop.data("cached", {"echo": 1}) != first.data)
    with pytest.raises(SkillcellError, match="idempotent: true"):
        tenant.publish("writes", probe.CODE, cache_ttl_s=5)


def test_a_result_outlives_its_place_in_redis_until_its_retention_ends(tight):
    tenant = tight.tenant("retention")
    tenant.publish("notes", None)
    first = tenant.call("notes", idempotency_key="k")
    until(lambda: not tight.redis.exists(f"sc:call:{first.call_id}"))
    assert tenant.client().wait(first.call_id) == tenant.call("notes", idempotency_key="k") == first
    with pytest.raises(SkillcellError, match="no such call"):
        tenant.client("clerk").wait(first.call_id)
    with pytest.raises(SkillcellError, match="no such call"):
        until(lambda: not tenant.client().wait(first.call_id))
