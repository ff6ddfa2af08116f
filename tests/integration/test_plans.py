import json

import pytest

from skillcell import Client
from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from tests.support import probe
from tests.support.stack import until

ADD = {"parameters": {"a": "integer", "b": "integer"}, "returns": {"sum": "integer"}}
HELD = {"conditions": [{"skills": ["add"], "when": {"a": {"above": 100}}, "then": "require_approval"}]}


def step(id, skill="work", args=None, **more):
    return {"id": id, "skill": skill, "args": args or {}, **more}


@pytest.fixture(scope="module")
def shop(stack):
    granted = {"grants": [{"to": "clerk", "skills": ["twice", "outer"]}]}
    tenant = stack.tenant("plans", domains={"orders": HELD | granted, "finance": {}})
    tenant.publish("work", probe.CODE)
    tenant.publish("add", "def run(args): return {'sum': args['a'] + args['b']}", **ADD)
    tenant.publish("user", "def run(args, ctx): return {'user': {'id': 7}, 'seen': ctx}", provides=["user"])
    tenant.publish("greet", "def run(args, ctx): return ctx['user']['id']", requires=["user.id"])
    tenant.publish("books", None, domain="finance")
    steps = [
        step("a", "add", {"a": "{{args.n}}", "b": "{{args.n}}"}),
        step("b", "add", {"a": 0, "b": "{{a.data.sum}}"}),
    ]
    tenant.release("twice", None, steps=steps, parameters={"n": "integer"}, result="{{b.data.sum}}", returns="integer")
    tenant.release("outer", None, steps=[step("a", "twice", {"n": 4})])
    tenant.release("endless", None, steps=[step("a", "endless")])
    tenant.approver = Connection(stack.url, tenant.token("grace", "approver")["token"])
    return tenant


def accepted(shop):
    return [event for event in shop.events() if event["type"] == "call.accepted"]


def test_values_keep_their_types_and_are_expanded_once(shop):
    plan = shop.client().plan(
        [
            step("c", args={"echo": ["{{b.data.echo}}", "sum {{a.result.sum}}", "{{a.data}}"]}),
            step("b", args={"echo": "\\{{a.data.sum}}"}),
            step("a", "add", {"a": 1, "b": "2"}),
        ]
    )
    assert (plan.status, list(plan.steps)) == ("success", ["c", "b", "a"])
    assert plan.steps["c"].data["echo"] == ["{{a.data.sum}}", "sum 3", {"sum": 3}]
    assert shop.client().wait(plan.steps["a"].call_id) == plan.steps["a"]
    assert shop.client().wait_plan(plan.plan_id) == plan
    assert [event["type"] for event in shop.events(call_id=plan.plan_id)] == ["plan.accepted", "plan.finished"]
    assert {event["plan_id"] for event in shop.events(call_id=plan.steps["b"].call_id)} == {plan.plan_id}
    with pytest.raises(SkillcellError, match="no such call"):
        shop.client("clerk").wait_plan(plan.plan_id)


def test_order_follows_after_and_what_steps_require_and_provide(shop):
    plan = shop.client().plan(
        [step("g", "greet"), step("u", "user"), step("second", after="first"), step("first", args={"sleep": 0.2})]
    )
    assert plan.steps["g"].data == 7
    assert plan.steps["second"].data["began"] >= plan.steps["first"].data["ended"]


def test_independent_steps_run_together_five_at_a_time(shop):
    steps = [step(str(number), args={"sleep": 0.3}) for number in range(10)]
    until(
        lambda: (
            (most := probe.most_at_once(shop.client().plan(steps).steps.values())) == 5
            or (most > 5 and pytest.fail("too many"))
        )
    )
    assert probe.most_at_once(shop.client().plan(steps[:3], max_parallel=1).steps.values()) == 1


@pytest.mark.parametrize(
    ("steps", "code", "said"),
    [
        ([step("b", "wrok")], "not_found", "Did you mean 'work'"),
        ([step("b", "books")], "forbidden", "domain-ownership"),
        ([step("b", after="c"), step("c", args={"x": "{{b.data}}"})], "invalid_plan", "wait for each other"),
        ([step("b", args={"x": "{{nobody.data}}"})], "invalid_plan", "no step nobody"),
        ([step("a")], "invalid_plan", "is taken"),
        ([step("b", "add", {"a": "{{a.data.sum}}", "b": "x"})], "invalid_args", "b: expected integer"),
        ([step("b", "add", {"a": "{{a.data.sum}}"})], "invalid_args", "b: expected integer (required)"),
        ([step("b", args={"x": "{{a.data.summ}}"})], "invalid_plan", "Did you mean 'sum'"),
        ([step("b", args={"x": "{{a.data.sum.deeper}}"})], "invalid_plan", "cannot exist"),
        ([step("b", args={"x": "{{a.dta}}"})], "invalid_plan", "no part of a result"),
        ([step("b", "add", {"a": "{{a.data}}", "b": 1})], "invalid_plan", "takes integer"),
        ([step("b", files=[{"path": "../x", "text": ""}])], "invalid_plan", "relative path"),
        ([step("b", "greet")], "missing_context", "no step provides it"),
        ([step("b", "greet"), step("u", "user"), step("v", "user")], "missing_context", "several steps"),
        ([step("b", args={"x": ["{{a.data}}"] * 20_001})], "invalid_plan", "over 20000 references"),
        ([step("b", args=json.loads('{"x":' * 197 + "1" + "}" * 197))], "invalid_plan", "too deeply"),
        ([step("b", "endless")], "invalid_plan", "cannot contain itself"),
    ],
)
def test_a_plan_is_checked_whole_before_anything_runs(shop, steps, code, said):
    before = len(accepted(shop))
    plan = shop.client().plan([step("a", "add", {"a": 1, "b": 1}), *steps])
    assert (plan.status, plan.error.code, plan.steps) == ("error", code, {})
    assert said in f"{plan.error.message} {plan.error.hint}"
    assert (len(accepted(shop)), shop.events(call_id=plan.plan_id)[0]["type"]) == (before, "plan.refused")


def test_a_failed_step_skips_what_depends_on_it_and_leaves_the_rest(shop):
    steps = [
        step("bad", args={"error": {}}),
        step("next", after="bad"),
        step("last", args={"x": "{{next.data}}"}),
        step("free", args={"sleep": 0.2}),
    ]
    plan = shop.client().plan([*steps, step("lost", args={"x": "{{free.data.absent}}"})])
    codes = {name: one.error and one.error.code for name, one in plan.steps.items()}
    assert codes == {"bad": "skill_failed", "next": "skipped", "last": "skipped", "free": None, "lost": "invalid_args"}
    assert (plan.status, plan.result_summary) == (
        "error",
        "Step bad (work) failed: It failed. These steps succeeded: free.",
    )


def test_a_plan_waits_through_an_approval_with_its_versions_pinned(shop):
    plan = shop.client().plan([step("big", "add", {"a": 101, "b": 1}), step("then", "user", after="big"), step("free")])
    assert [plan.status, *(one.status for one in plan.steps.values())] == [
        "awaiting_approval",
        "awaiting_approval",
        "queued",
        "success",
    ]
    shop.publish("user", "def run(): return {'user': {'id': 7}}", provides=["user"], version="1.1.0")
    shop.approver.request("POST", f"/v1/admin/approvals/{plan.steps['big'].call_id}", {"approve": True})
    ended = shop.client().wait_plan(plan.plan_id)
    assert (ended.status, ended.steps["then"].version, ended.steps["free"]) == ("success", "1.0.0", plan.steps["free"])


def test_cancelling_or_revoking_the_token_stops_the_rest(shop):
    steps = [step("slow", args={"sleep": 25}), step("next", after="slow")]
    plan = shop.client().plan(steps, wait_s=0.5)
    cancelled = shop.client().cancel_plan(plan.plan_id)
    assert [one.error.code for one in (cancelled, *cancelled.steps.values())] == ["cancelled", "cancelled", "skipped"]

    token = shop.token()
    held = Client(shop.stack.url, token["token"]).plan(
        [step("big", "add", {"a": 101, "b": 1}), step("next", after="big")]
    )
    shop.stack.admin("POST", f"tokens/{token['id']}/revoke")
    shop.approver.request("POST", f"/v1/admin/approvals/{held.steps['big'].call_id}", {"approve": True})
    assert shop.client().wait_plan(held.plan_id).steps["next"].error.code == "unauthenticated"


def test_a_dry_run_runs_nothing_and_a_key_runs_a_plan_once(shop):
    steps, before = [step("a", "add", {"a": 1, "b": 1}), step("b", args={"x": "{{a.data.sum}}"})], len(accepted(shop))
    dry = shop.client().plan(steps, dry_run=True)
    assert (dry.status, dry.dry_run, dry.steps["a"].dry_run, len(accepted(shop))) == ("success", True, True, before)
    assert shop.client().plan(steps, idempotency_key="k") == shop.client().plan(steps, idempotency_key="k")
    assert shop.client().plan(steps[:1], idempotency_key="k").error.code == "conflict"


def test_a_composite_skill_is_one_call_with_no_right_of_its_own(shop):
    assert (shop.data("twice", {"n": "21"}), shop.data("outer")) == (42, 8)
    assert shop.call("twice", {"n": "x"}).error.code == "invalid_args"
    for skill, args in (("twice", {"n": 1}), ("outer", {})):
        refused = shop.client("clerk").call(skill, args)
        assert (refused.error.rule, refused.attempts) == ("domain-ownership", 0)
    held = shop.call("twice", {"n": 101})
    assert held.status == "awaiting_approval"
    assert shop.client().cancel(held.call_id).error.code == "cancelled"
    assert shop.approver.request("GET", "/v1/admin/approvals")["approvals"] == []
    with pytest.raises(SkillcellError, match="no step nobody"):
        shop.release("broken", None, steps=[step("a", args={"x": "{{nobody.data}}"})])


def test_plans_through_the_command_line_and_as_a_models_tool(shop, tmp_path):
    (tmp_path / "plan.yaml").write_text(
        'steps:\n- {id: a, skill: add, args: {a: 1, b: 2}}\n- id: b\n  skill: work\n  args: {echo: "{{a.data.sum}}"}'
    )
    assert (
        shop.stack.json("plan", "run", tmp_path / "plan.yaml", SKILLCELL_TOKEN=shop.client().token)["steps"]["b"][
            "data"
        ]["echo"]
        == 3
    )
    result = shop.client().use(
        shop.client().tools(), "skillcell__plan", {"steps": [step("a", "add", {"a": 1, "b": 2})]}
    )
    assert json.loads(result.text)["data"]["a"]["data"] == {"sum": 3}


def test_what_steps_provide_joins_the_context_and_replaces_none_of_it(shop):
    shop.publish("mail", "def run(): return {'user': {'mail': 'm', 'id': 0}}", provides=["user.mail"])
    shop.publish("seen", "def run(args, ctx): return ctx['user']", requires=["user.id", "user.mail"])
    plan = shop.client().plan([step("m", "mail"), step("s", "seen")], context={"user": {"id": 9}})
    assert plan.steps["s"].data == {"id": 9, "mail": "m"}


def test_a_given_result_of_any_shape_ends_the_plan(shop):
    plan = shop.client().plan([step("a", args={"x": "{{g.files.a.path}}"})], given={"g": {"files": [1]}})
    assert "leads nowhere" in plan.steps["a"].error.message


def test_a_composite_passes_a_sensitive_argument_only_to_a_parameter_that_is_marked(shop):
    pin = {"pin": {"type": "string", "writeOnly": True}, "note": "string"}
    shop.publish("vault", "def run(args): return len(args['pin'])", parameters=pin)
    for name, to in (("careful", "{{args.note}}"), ("careless", "pin {{args.pin}}")):
        shop.release(name, None, steps=[step("a", "vault", {"pin": "{{args.pin}}", "note": to})], parameters=pin)
    assert shop.data("careful", {"pin": "hunter2", "note": ""}) == 7
    assert "writeOnly" in shop.call("careless", {"pin": "hunter2", "note": ""}).error.message


def test_a_composite_is_authorised_again_after_it_waited(tenant):
    held = {"skills": ["both"], "when": {"n": {"above": 0}}, "then": "require_approval"}
    tenant.apply(domains={"orders": {"conditions": [held]}, "finance": {}})
    tenant.publish("work", None)
    tenant.release("both", None, steps=[step("a")], parameters={"n": "integer"})
    approver = Connection(tenant.stack.url, tenant.token("grace", "approver")["token"])

    def approved(call):
        approver.request("POST", f"/v1/admin/approvals/{call.call_id}", {"approve": True})
        return tenant.client().wait(call.call_id)

    first, second = (tenant.call("both", {"n": 1}) for _ in range(2))
    assert approved(first).status == "success"
    tenant.apply(domains={"orders": {"conditions": [held | {"then": "deny"}]}, "finance": {}})
    assert approved(second).error.code == "forbidden"


def test_the_deepest_result_fits_in_a_plan_and_a_deeper_one_is_refused(tenant):
    code = "import json\ndef run(args): return json.loads('[' * args['n'] + '1' + ']' * args['n'])"
    tenant.publish("deep", code, parameters={"n": "integer"})
    tenant.publish("deeper", steps=[step("a", "deep", {"n": 180})], result=["{{a.data}}"])
    steps = [*(step(f"n{n}", "deep", {"n": n}) for n in (180, 181, 198)), step("c", "deeper")]
    fits, *refused = tenant.client().plan(steps).steps.values()
    assert (fits.status, json.dumps(fits.data).count("[")) == ("success", 180)
    assert [(one.error.code, "180 deep" in one.error.message) for one in refused] == [("invalid_result", True)] * 3


def test_a_step_past_the_rate_is_deferred_and_ends_once(tenant):
    tenant.publish("s")
    tenant.apply(quotas={"rate_per_s": 2})
    plan = tenant.client().plan([step(name, "s") for name in "abcd"])
    types = [event["type"] for event in tenant.events(plan_id=plan.plan_id)]
    assert (plan.status, types.count("call.finished")) == ("success", 4)
    assert ("call.deferred" in types, "call.refused" in types) == (True, False)


def test_cancelling_ends_a_plan_whose_step_waits_for_the_rate(tenant):
    tenant.publish("s")
    tenant.apply(quotas={"rate_per_s": 0.001})
    connection = Connection(tenant.stack.url, tenant.client().token)
    path = f"/v1/plans/{tenant.client().plan([step('a', 's')], wait_s=0).plan_id}"
    until(lambda: tenant.events(type="call.deferred"))
    connection.request("POST", f"{path}/cancel")
    assert until(lambda: tenant.events(type="plan.finished"))[0]["outcome"] == "cancelled"


def test_plans_have_a_cap_of_their_own_and_leave_the_backlog_to_their_steps(tenant):
    agents = {name: {"domains": ["orders"]} for name in ("bot", "other")}
    tenant.apply(agents=agents, domains={"orders": HELD}, quotas={"backlog": 20})
    tenant.publish("add", "def run(args): return {'sum': 0}", **ADD)
    big = {"a": 101, "b": 0}
    steps = [step("a", "add", big), *(step(str(number), "add", big, after="a") for number in range(1999))]
    # One agent gets three quarters of its tenant's steps.
    clients = [tenant.client()] * 8 + [tenant.client("other")] * 3
    plans = [client.plan(steps, wait_s=0) for client in clients]
    assert [plan.error and plan.error.rule for plan in plans] == [
        *[None] * 7,
        "agent-plans",
        None,
        None,
        "tenant-plans",
    ]
    for client, plan in zip(clients, plans, strict=True):
        assert plan.error or client.cancel_plan(plan.plan_id).final
    tenant.apply(quotas={"backlog": 1})
    assert tenant.client().plan([step("a", "add", big)]).status == "success"
    load = tenant.stack.redis.hgetall(f"sc:load:{tenant.name}")
    assert {value for field, value in load.items() if field.startswith((b"open", b"bytes"))} == {b"0"}


def test_progress_in_redis_has_no_copy_of_a_result_and_a_fetch_still_shows_it(shop):
    large = "x" * 100_000
    shop.publish("large", "def run(): return 'x' * 100_000")
    plan = shop.client().plan([step("a", "large"), step("big", "add", {"a": 101, "b": 1}, after="a")])
    assert (plan.status, plan.steps["a"].data) == ("awaiting_approval", large)
    assert 0 < shop.stack.redis.hstrlen(f"sc:call:{plan.plan_id}", "step:a") < 200
    assert shop.client().cancel_plan(plan.plan_id).steps["a"].data == large


def test_a_large_result_reaches_the_step_that_refers_to_it(shop):
    shop.publish("huge", "def run(): return 'x' * 2_000_000")
    shop.publish("length", "def run(args): return len(args['text'])", parameters={"text": "string"})
    plan = shop.client().plan([step("a", "huge"), step("b", "length", {"text": "{{a.data}}"})])
    assert (len(plan.steps["a"].data), plan.steps["b"].data) == (2_000_000, 2_000_000)
