import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from skillcell import Client
from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from tests.support.stack import until

SHAPE = {"amount": "number", "card": {"type": "string", "writeOnly": True, "required": False}}
ABOVE_500 = {"skills": ["refund"], "when": {"amount": {"above": 500}}, "then": "require_approval"}
NEVER = {"skills": ["refund"], "when": {"amount": {"above": 10_000}}, "then": "deny"}


def with_conditions(tenant, *conditions, **more):
    tenant.apply(domains={"orders": {"conditions": conditions, **more}, "finance": {}})


@pytest.fixture(scope="module")
def published(stack):
    tenant = stack.tenant("approvals")
    code = "import time\ndef run(args): time.sleep(max(-args['amount'], 0)); return args['amount']"
    tenant.publish("refund", code, parameters=SHAPE, max_concurrency=1)
    tenant.approver = Connection(stack.url, tenant.token("grace", "approver")["token"])
    return tenant


@pytest.fixture
def shop(published):
    with_conditions(published, ABOVE_500, NEVER)
    return published


def decide(connection, call_id, approve=True, **more):
    return connection.request("POST", f"/v1/admin/approvals/{call_id}", {"approve": approve, **more})


def test_a_large_refund_waits_for_an_approver_and_runs_once(shop):
    assert shop.data("refund", {"amount": 500}) == 500
    held = shop.call("refund", {"amount": "501", "card": "4111"}, files=[{"path": "a", "text": "a"}])
    assert (held.status, shop.client().wait(held.call_id, 0.2).status) == ("awaiting_approval",) * 2
    (shown,) = shop.approver.request("GET", "/v1/admin/approvals")["approvals"]
    assert (shown["args"], shown["digest"], shown["files"][0]["size"]) == (
        {"amount": 501, "card": "(hidden)"},
        held.digest,
        1,
    )
    decide(shop.approver, held.call_id)
    assert shop.client().wait(held.call_id).data == 501
    with pytest.raises(SkillcellError, match="No such call waits"):
        decide(shop.approver, held.call_id)
    assert [event["type"] for event in shop.events(call_id=held.call_id)] == [
        "call.accepted",
        "call.approved",
        "call.finished",
    ]
    again = shop.call("refund", {"amount": 501, "card": "4111"})
    assert (again.status, shop.client().cancel(again.call_id).error.code) == ("awaiting_approval", "cancelled")
    assert shop.approver.request("GET", "/v1/admin/approvals")["approvals"] == []


def test_only_another_person_of_the_tenant_with_the_role_decides(stack, shop, tenant):
    held = Client(stack.url, shop.token("Grace", "admin")["token"], agent="bot").call("refund", {"amount": 600})
    others = [shop.token("x", "admin"), shop.token(), tenant.token("x", "approver")]
    for connection in (shop.approver, *(Connection(stack.url, one["token"]) for one in others)):
        with pytest.raises(SkillcellError, match=r"own call|needs the role|No such call"):
            decide(connection, held.call_id)
    decide(Connection(stack.url, shop.token("alan", "approver")["token"]), held.call_id, False, reason="Too much.")
    error = shop.client().wait(held.call_id).error
    assert (error.code, "Too much." in error.message) == ("forbidden", True)


def test_an_approval_expires_and_a_denial_needs_nobody(shop):
    assert shop.call("refund", {"amount": 10_001}).error.rule == "domains.orders.conditions[1]"
    with_conditions(shop, ABOVE_500 | {"approval_expires_in_s": 1})
    held = shop.call("refund", {"amount": 600})
    assert shop.client().wait(held.call_id).error.code == "approval_expired"


def test_an_approval_cannot_be_skipped_or_moved_to_another_call(stack, shop):
    blocker = shop.call("refund", {"amount": -20}, wait_s=0).call_id
    approved, copied, skipped = (shop.call("refund", {"amount": 600}).call_id for _ in range(3))
    decide(shop.approver, approved)
    stack.redis.hset(f"sc:call:{copied}", "approval", stack.redis.hget(f"sc:call:{approved}", "approval"))
    for call_id in (copied, skipped):
        stack.redis.hset(f"sc:call:{call_id}", "state", "fed")
        stack.redis.rpush("rq:queue:skillcell", call_id)
        until(lambda call_id=call_id: stack.events("_system", call_id=call_id))
        assert [event["type"] for event in shop.events(call_id=call_id)] == ["call.accepted"]
    shop.client().cancel(blocker)
    assert shop.client().wait(approved).data == 600


def test_a_condition_that_arrives_while_a_call_waits_holds_for_it(shop):
    with_conditions(shop)
    blocker, waiting = (shop.call("refund", {"amount": amount}, wait_s=0).call_id for amount in (-20, 600))
    with_conditions(shop, ABOVE_500)
    shop.client().cancel(blocker)
    assert "has come to require an approval" in shop.client().wait(waiting).result_summary


def test_a_grant_expires_with_no_change_of_policy(shop):
    until_then = datetime.now(UTC) + timedelta(seconds=1.5)
    with_conditions(shop, grants=[{"to": "clerk", "skills": ["refund"], "expires_at": until_then}])
    assert shop.client("clerk").call("refund", {"amount": 1}, dry_run=True).status == "success"
    time.sleep(1.6)
    assert shop.client("clerk").call("refund", {"amount": 1}).error.rule == "grant-expired"
    assert shop.client("clerk").search().skills == []


def test_check_diff_and_explain(stack, shop, tmp_path):
    policy = stack.admin("GET", "policy", tenant=shop.name)
    policy["domains"]["orders"]["grants"] = [{"to": "clerk", "skills": ["refund"]}]
    (tmp_path / "p.yaml").write_text(json.dumps(policy))
    assert stack.json("policy", "check", tmp_path / "p.yaml")["tenants"] == [shop.name]
    changes = ['+ domains.orders.grants: {"to":"clerk","skills":["refund"]}', "+ clerk may call refund"]
    assert stack.json("policy", "diff", tmp_path / "p.yaml")["changes"] == {shop.name: changes}

    def explain(agent, *more):
        return stack.json("policy", "explain", "refund", "--agent", agent, "--tenant", shop.name, *more, check=False)

    assert (explain("clerk")["allowed"], explain("clerk")["rule"]) == (False, "domain-ownership")
    assert "+ clerk may call refund" in stack.cli("policy", "apply", tmp_path / "p.yaml").stdout
    found = explain("clerk", "--args", '{"amount": 600}')
    assert (found["allowed"], found["rule"], found["needs_approval"]) == (True, "grant", "domains.orders.conditions[0]")
