import json
import time

import httpx2
import pytest

from skillcell import Client
from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from tests.support.ledger import stored_bytes
from tests.support.stack import until

ADD = "def run(args): return {'sum': args['a'] + args['b']}"
SHAPE = {"parameters": {"a": "integer", "b": "integer"}, "returns": {"sum": "integer"}}
ARGS = {"a": 2, "b": 3}


@pytest.fixture(scope="module")
def shop(stack):
    tenant = stack.tenant("shop")
    tenant.publish("add", ADD, **SHAPE)
    return tenant


def post(tenant, content, token=None):
    headers = {"Authorization": f"Bearer {token or tenant.client().token}"}
    return httpx2.post(f"{tenant.stack.url}/v1/calls", content=content, headers=headers, trust_env=False)


def test_a_call_ends_in_a_whole_envelope_and_two_audit_events(shop):
    envelope = shop.call("add", ARGS)
    assert (envelope.status, envelope.data, envelope.attempts) == ("success", {"sum": 5}, 1)
    assert envelope.result_summary == "add returned sum = 5."
    accepted, finished = shop.events(call_id=envelope.call_id)
    assert (accepted["type"], accepted["rule"], accepted["actor"]) == ("call.accepted", "domain-member", "agent:bot")
    assert (finished["type"], finished["outcome"], finished["digest"]) == ("call.finished", "success", envelope.digest)


def test_logs_are_json_and_carry_the_call_id_but_no_payload(shop):
    envelope = shop.call("add", {"a": 918273645546, "b": 0})
    for role in ("dispatcher", "worker"):
        path = shop.stack.home.logs / f"{role}.log"
        until(lambda path=path: envelope.call_id in path.read_text())
        assert all("event" in json.loads(line) for line in path.read_text().splitlines())
        assert "918273645546" not in path.read_text()
    stored = b"".join(path.read_bytes() for path in shop.stack.home.redis.rglob("*.aof"))
    assert envelope.call_id.encode() in stored
    assert b"918273645546" not in stored


def test_a_call_can_be_enqueued_and_fetched_by_its_agent_only(shop, tenant):
    queued = shop.call("add", ARGS, wait_s=0)
    assert queued.status == "queued"
    assert shop.client().wait(queued.call_id).data == {"sum": 5}
    answers = []
    for client, call_id in (
        (shop.client("clerk"), queued.call_id),
        (tenant.client(), queued.call_id),
        (tenant.client(), "0" * 32),
    ):
        with pytest.raises(SkillcellError) as refusal:
            client.wait(call_id, 0)
        answers.append(refusal.value.error)
    assert answers[0] == answers[1] == answers[2]
    assert answers[0].code == "not_found"


def test_a_wait_that_runs_out_says_how_the_call_stands(tenant):
    tenant.publish("slow", "import time\ndef run(args): time.sleep(1); return 7")
    pending = tenant.call("slow", wait_s=0.3)
    assert pending.status in ("queued", "running")
    assert tenant.client().wait(pending.call_id).data == 7


def test_invalid_arguments_are_refused_before_the_queue_with_every_problem(shop):
    answer = post(shop, json.dumps({"skill": "add", "args": {"a": "x", "bb": 1}}))
    error = answer.json()["error"]
    assert (answer.status_code, error["code"], error["kind"]) == (422, "invalid_args", "correctable")
    assert {issue["path"] for issue in error["issues"]} == {"a", "b", "bb"}
    assert "Did you mean 'b'" in error["message"]
    assert [event["type"] for event in shop.events(call_id=answer.json()["call_id"])] == ["call.refused"]


def test_only_a_grant_crosses_domains_and_it_holds_from_the_next_call(tenant):
    tenant.publish("add", ADD, **SHAPE)
    clerk = tenant.client("clerk")
    refused = clerk.call("add", ARGS)
    assert (refused.error.code, refused.error.rule) == ("forbidden", "domain-ownership")
    assert clerk.search().skills == []
    tenant.apply(domains={"orders": {"grants": [{"to": "clerk", "skills": ["add"]}]}, "finance": {}})
    assert clerk.call("add", ARGS).data == {"sum": 5}
    assert [skill.name for skill in clerk.search().skills] == ["add"]
    tenant.apply()
    assert clerk.call("add", ARGS).error.rule == "domain-ownership"


def test_the_cap_is_checked_at_publish_and_on_every_call(tenant):
    declared = {"permissions": {"network": ["api.shop.example"]}}
    with pytest.raises(SkillcellError, match="domain-cap"):
        tenant.publish("add", ADD, **SHAPE, **declared)
    tenant.apply(domains={"orders": declared, "finance": {}})
    tenant.publish("add", ADD, **SHAPE, **declared)
    assert tenant.data("add", ARGS) == {"sum": 5}
    for cap in ({}, {"permissions": None}, {"permissions": {"network": []}}):
        tenant.apply(domains={"orders": cap, "finance": {}})
        assert tenant.call("add", ARGS).error.rule == "domain-cap"


def test_another_tenants_skill_looks_like_one_that_does_not_exist(shop, tenant):
    theirs, nobodys = tenant.call("add", ARGS).error, tenant.call("adx", ARGS).error
    assert theirs.code == "not_found"
    assert theirs.model_dump_json() == nobodys.model_dump_json().replace("adx", "add")


def test_tokens_expire_are_revoked_and_are_stored_only_as_hashes(shop):
    short, revoked = shop.token(expires_in_s=1), shop.token()
    assert Client(shop.stack.url, revoked["token"]).call("add", ARGS).status == "success"
    shop.stack.admin("POST", f"tokens/{revoked['id']}/revoke")
    time.sleep(1)
    for token, said in ((short["token"], "expired"), (revoked["token"], "revoked"), ("skc_wrong", "not known")):
        answer = post(shop, json.dumps({"skill": "add", "args": ARGS}), token)
        assert (answer.status_code, answer.json()["error"]["code"]) == (401, "unauthenticated")
        assert said in answer.json()["result_summary"]
    assert revoked["token"].encode() not in stored_bytes(shop.stack.redis)


def test_each_role_does_only_its_own_work_in_its_own_tenant(shop, tenant):
    def outcome(role, method, path, body=None, **params):
        connection = Connection(shop.stack.url, tenant.token("bot", role)["token"])
        with connection, connection.stream(method, path, body, **params) as response:
            return response.status_code

    for role in ("admin", "auditor", "approver"):
        assert outcome(role, "POST", "/v1/calls", {"skill": "add"}) == 403
    for role in ("agent", "auditor", "approver"):
        assert outcome(role, "POST", "/v1/admin/tokens", {"role": "admin", "name": "x"}) == 403
    assert outcome("agent", "GET", "/v1/admin/audit/events") == 403
    assert outcome("auditor", "GET", "/v1/admin/audit/events") == 200
    assert outcome("auditor", "GET", "/v1/admin/audit/events", tenant="shop") == 404
    assert outcome("auditor", "GET", "/v1/admin/audit/events", tenant="_system") == 404
    assert outcome("admin", "POST", "/v1/admin/policies", [{"tenant": "shop"}]) == 404
    assert outcome("admin", "POST", "/v1/admin/policies", [{"tenant": "brand-new"}]) == 404
    assert outcome("admin", "POST", "/v1/admin/tokens", {"tenant": "shop", "role": "admin", "name": "x"}) == 404
    assert outcome("admin", "POST", f"/v1/admin/tokens/{shop.token()['id']}/revoke") == 404
    assert sum(event["type"] == "request.refused" for event in tenant.events()) == 10


def test_only_an_admin_of_the_tenant_calls_in_an_agents_name(shop, tenant):
    def call(token):
        return Client(shop.stack.url, token, agent="shop/bot").call("add", ARGS)

    envelope = call(shop.token("ada", "admin")["token"])
    assert shop.events(call_id=envelope.call_id)[0]["actor"] == "admin:ada"
    assert call(shop.client("clerk").token).error.rule == "role"
    assert call(tenant.token("ada", "admin")["token"]).error.code == "not_found"


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"", 400),
        (b'{"skill": "add",', 400),
        (b"[]", 400),
        (b"\xff\xfe", 400),
        (b'{"skill": "add", "arg": {}}', 400),
        (b'{"skill": "add", "args": {"a": NaN, "b": 1}}', 400),
        (b'{"skill": "add", "args": {"a": "\\ud800"}}', 400),
        (b'{"skill": "add", "args": {"a": 1, "b": 1}, "context": {"x": 1e999}}', 400),
        (b'{"skill": "add", "wait_s": -1}', 400),
        (b'{"skill": "add", "version": "newest!"}', 400),
        (b'{"skill": "add", "args": ' + b"[" * 100_000, 400),
        (b'{"skill": "add", "args": []}', 422),
        (b'{"skill": "a\\u0000b"}', 404),
        (b'{"skill": "add", "args": {"a": "' + b"x" * 9_000_000 + b'"}}', 413),
    ],
    ids=range(14),
)
def test_a_bad_request_gets_an_envelope_with_a_hint(shop, content, status):
    answer = post(shop, content)
    assert (answer.status_code, answer.json()["status"]) == (status, "error")
    assert answer.json()["error"]["hint"]
    assert shop.events(call_id=answer.json()["call_id"])


def test_versions_ranges_and_the_current_major(tenant):
    for version in ("1.9.0", "1.10.0", "2.0.0", "1.11.0-rc.1"):
        tenant.publish("which", "def run(): pass", version=version)

    def resolved(wanted=None):
        envelope = tenant.call("which", version=wanted, wait_s=0)
        return envelope.error.code if envelope.error else envelope.version

    assert [resolved(one) for one in (None, "^1.9.0", "~1.9.0", "2.0.0", "1.11.0-rc.1", "3")] == [
        "1.10.0",
        "1.10.0",
        "1.9.0",
        "2.0.0",
        "1.11.0-rc.1",
        "not_found",
    ]
    tenant.stack.admin("POST", "releases/which/1.10.0/revoke", tenant=tenant.name)
    assert (resolved(), resolved("1.10.0")) == ("1.9.0", "untrusted_image")
    tenant.stack.admin("POST", "releases/which/2.0.0/promote", tenant=tenant.name)
    assert resolved() == "2.0.0"


def test_openapi_describes_the_routes(stack):
    paths = stack.operator.request("GET", "/openapi.json")["paths"]
    assert "skill" in paths["/v1/calls"]["post"]["requestBody"]["content"]["application/json"]["schema"]["properties"]


def test_an_operators_token_can_be_replaced(stack):
    made = stack.admin("POST", "tokens", {"tenant": "_system", "role": "admin", "name": "deputy"})
    deputy = Connection(stack.url, made["token"])
    assert deputy.request("GET", "/v1/admin/tokens", tenant="_system")["tokens"]
    with pytest.raises(SkillcellError, match="cannot revoke itself"):
        deputy.request("POST", f"/v1/admin/tokens/{made['id']}/revoke")
    stack.admin("POST", f"tokens/{made['id']}/revoke")
    with pytest.raises(SkillcellError, match="was revoked"):
        deputy.request("GET", "/v1/admin/site")


def test_an_agent_that_left_the_policy_can_do_nothing_with_its_token(tenant):
    client, call_id = tenant.client(), tenant.call("absent").call_id
    tenant.apply(agents={})
    for attempt in (lambda: client.upload(b"x"), lambda: client.receipt(call_id), client.search):
        with pytest.raises(SkillcellError, match="has no agent bot"):
            attempt()


@pytest.mark.parametrize("path", ["/v1/admin/policies", "/v1/choices"])
def test_a_strangers_body_is_not_parsed(stack, path):
    headers = {"Content-Type": "application/json"}
    assert httpx2.post(stack.url + path, content=b"{", headers=headers, trust_env=False).status_code == 401
