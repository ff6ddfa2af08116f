import csv
import io
import json
import sqlite3
from base64 import b64decode, b64encode
from contextlib import closing

import jsonschema_rs
import pytest
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.core.proofs import inclusion
from skillcell.core.proofs.checkpoint import VerifierKey
from tests.support.recorder import recorder
from tests.support.stack import Stack

ECHO = "def run(args): return args.get('text')"
LOGIN = {"text": "string", "password": {"type": "string", "writeOnly": True, "required": False}}


@pytest.fixture
def site():
    with recorder() as (address, _):
        yield address


def proved(tenant, receipt):
    return inclusion.verify(receipt, VerifierKey.parse(tenant.audit_key()))


def edit(tenant, statement):
    with closing(sqlite3.connect(tenant.stack.home.dispatcher / "audit.db", timeout=30)) as database, database:
        assert database.execute(f"{statement} AND tenant = ?", [tenant.name]).rowcount


def test_every_admin_act_is_in_the_tenants_log(stack, tenant):
    stack.admin("POST", f"tokens/{tenant.token()['id']}/revoke")
    tenant.publish("one", "def run(): pass")
    stack.admin("POST", "releases/one/1.0.0/revoke", tenant=tenant.name)
    acts = [(event["type"], event["actor"]) for event in tenant.events() if not event["type"].startswith("call.")]
    kinds = ("policy.applied", "token.created", "token.revoked", "release.published", "release.revoked")
    assert acts == [(kind, "operator:operator") for kind in kinds]


def test_a_reviewer_finds_tampering_on_a_running_server(stack, tenant, tmp_path):
    for _ in range(5):
        tenant.call("absent")
    keep = ("audit", "checkpoint", "--tenant", tenant.name, "--keep", tmp_path / "kept")
    assert "No checkpoint was kept" in stack.cli(*keep).stderr
    (tmp_path / "empty").touch()
    for key in (tmp_path / "empty", ""):
        assert "a verifier key" in stack.cli(*keep, "--key", key, check=False).stderr
    tenant.call("absent")
    stack.cli(*keep)
    edit(tenant, "UPDATE entries SET leaf = replace(leaf, 'not_found', 'success') WHERE seq = 3")
    assert "entry 3 was changed" in stack.cli("audit", "verify", "--tenant", tenant.name, check=False).stderr
    for table in ("entries", "checkpoints", "payloads"):
        edit(tenant, f"DELETE FROM {table} WHERE 1")
    for _ in range(9):
        tenant.call("absent")
    assert stack.admin("POST", "audit/verify", {}, tenant=tenant.name)["entries"] == 9
    assert "do not extend the 8 of the kept checkpoint" in stack.cli(*keep, check=False).stderr


def test_a_log_that_takes_no_more_events_does_not_verify(stack, tenant):
    last = f"WHERE seq = {tenant.events()[-1]['seq']}"
    edit(tenant, f"UPDATE entries SET nodes = CAST(x'00' || nodes AS BLOB) {last}")
    try:
        tenant.call("absent")
        with pytest.raises(SkillcellError, match="new events cannot be added"):
            stack.admin("POST", "audit/verify", {}, tenant=tenant.name)
        assert "cannot be added" in stack.cli("audit", "verify", "--tenant", tenant.name, check=False).stderr
    finally:
        edit(tenant, f"UPDATE entries SET nodes = substr(nodes, 2) {last}")
    assert stack.json("audit", "verify", "--tenant", tenant.name)["ok"]


def test_an_altered_payload_is_not_taken_for_an_erased_one(stack, tenant):
    path = f"audit/calls/{tenant.call('absent').call_id}"
    tenant.events()
    edit(tenant, "UPDATE payloads SET sealed = zeroblob(99) WHERE 1")
    assert {"altered", "erased", "payload"} & set(stack.admin("GET", path, tenant=tenant.name)["events"][0]) == {
        "altered"
    }


def test_a_receipt_binds_the_call_and_verifies_offline(stack, tenant, tmp_path):
    ref = tenant.publish("echo", ECHO, parameters=LOGIN)
    envelope, other = (tenant.call("echo", {"text": text}) for text in ("hi", "ho"))
    token = {"SKILLCELL_TOKEN": tenant.client().token}
    stack.cli("audit", "receipt", envelope.call_id, "--contents", "--out", tmp_path / "r.json", **token)
    found = Stack(tmp_path / "none").json(
        "audit", "verify", "--receipt", tmp_path / "r.json", "--key", tenant.audit_key()
    )
    signer = stack.admin("GET", "releases", tenant=tenant.name)["releases"][0]["signer"]
    bound = {
        "actor": "agent:bot",
        "digest": ref.digest,
        "signer": signer,
        "rule": "domain-member",
        "outcome": "success",
    }
    assert (bound.items() <= found.items(), found["input"]["args"]) == (True, {"text": "hi"})
    assert found["result"] == envelope.model_dump()
    assert proved(tenant, tenant.client().receipt(tenant.call("absent").call_id))["outcome"] == "not_found"
    with pytest.raises(SkillcellError, match="no such call"):
        tenant.client("clerk").receipt(envelope.call_id)

    def with_another_caller(entry):
        extra = entry.proof.split("\n")[1].removeprefix("extra ")
        entry.proof = entry.proof.replace(extra, b64encode(b64decode(extra).replace(b"bot", b"eve")).decode())

    foreign = tenant.client().receipt(other.call_id).entries[1]
    for alter, problem in (
        (lambda entries: with_another_caller(entries[0]), "not in the tree"),
        (lambda entries: setattr(entries[1], "payload", entries[1].payload.replace("hi", "ho")), "not what was hashed"),
        (lambda entries: entries.__setitem__(1, foreign), "another call"),
        (lambda entries: entries.pop(0), "first entry"),
    ):
        receipt = tenant.client().receipt(envelope.call_id, contents=True)
        alter(receipt.entries)
        with pytest.raises(SkillcellError, match=problem):
            proved(tenant, receipt)


def test_a_sensitive_argument_is_not_kept_even_encrypted(tenant):
    tenant.publish("echo", ECHO, parameters=LOGIN)
    args = {"text": "plain", "password": "hunter2hunter2"}
    steps = [{"id": "a", "skill": "echo", "args": args}, {"id": "b", "skill": "echo", "args": json.dumps(args)}]
    assert [tenant.call("echo", args).status, tenant.client().plan(steps).status] == ["success"] * 2
    tenant.call("echo", args, dry_run=True)
    tenant.call("echo", args | {"text": []})
    with pytest.raises(SkillcellError, match="hunter2"):
        Connection(tenant.stack.url, tenant.client().token).request("POST", "/v1/plans", {"steps": steps[0]})
    anchored = {"properties": {"password": {"$ref": "#it"}}, "$defs": {"it": {"$anchor": "it", "writeOnly": True}}}
    tenant.publish("anchored", ECHO, {"schema.json": json.dumps(anchored)})
    tenant.data("anchored", {"password": args["password"]})
    kept = b"".join(tenant.payloads())
    assert (b"plain" in kept, b"hunter2" in kept) == (True, False)


def test_erased_payloads_are_gone_and_every_proof_holds(stack, tenant):
    tenant.publish("echo", ECHO, parameters=LOGIN)
    step = tenant.client().plan([{"id": "a", "skill": "echo", "args": {"text": "personal"}}]).steps["a"]
    tenant.call("echo", {"text": "another's"})
    before = tenant.client().receipt(step.call_id, contents=True)
    assert stack.json("audit", "erase", "--call-id", step.call_id, "--tenant", tenant.name) == {"erased": 4}
    kept = b"".join(tenant.payloads())
    assert (b"personal" in kept, b"another's" in kept) == (False, True)
    after = proved(tenant, tenant.client().receipt(step.call_id, contents=True))
    assert (after["result"], after["result_sha256"]) == (None, proved(tenant, before)["result_sha256"])
    with pytest.raises(SkillcellError, match="no such call"):
        tenant.client().wait(step.call_id, 0)
    assert stack.json("audit", "verify", "--tenant", tenant.name)["ok"]
    with pytest.raises(SkillcellError, match="nothing to erase"):
        stack.admin("POST", "audit/erase", {"call_id": ""}, tenant=tenant.name)


def test_erasing_a_plan_reaches_the_steps_of_its_composite_skills(stack, tenant):
    tenant.publish("echo", ECHO, parameters=LOGIN)
    tenant.publish("twice", steps=[{"id": "a", "skill": "echo", "args": {"text": "{{args.text}}"}}], parameters=LOGIN)
    plan = tenant.client().plan([{"id": "a", "skill": "twice", "args": {"text": "personal"}}])
    stack.admin("POST", "audit/erase", {"call_id": plan.plan_id}, tenant=tenant.name)
    assert (plan.status, b"personal" in b"".join(tenant.payloads())) == ("success", False)


def test_queries_page_follow_and_export(stack, tenant):
    tenant.publish("ledger", domain="finance")
    tenant.publish("mine")
    for skill in ("ledger", "mine", "=cmd|'/c calc'!A1", "ledger"):
        tenant.call(skill)
    first, second = tenant.events(rule="domain-ownership", agent="bot")
    assert tenant.events(denied=True) == [first, second]
    assert tenant.events(denied=True, limit=1, after=first["seq"]) == [second]
    assert tenant.events(denied=True, limit=1, newest_first=True, before=second["seq"]) == [first]
    assert [one["type"] for one in tenant.events(domain="orders", outcome="success")] == ["call.finished"]
    assert tenant.events(until="2020-01-01") == []
    assert first in tenant.events(since=first["time"][:10], until=first["time"][:10])

    def listed(*options):
        return stack.cli("audit", "list", "--tenant", tenant.name, *options).stdout

    rows = list(csv.DictReader(io.StringIO(listed("--format", "csv", "--outcome", "not_found").lstrip("\ufeff"))))
    assert [row["skill"] for row in rows] == ["'=cmd|'/c calc'!A1"]
    ocsf = json.loads(listed("--format", "ocsf", "--denied", "--limit", "1"))
    assert [ocsf[name] for name in ("class_uid", "type_uid", "status_id", "status_detail", "actor", "resources")] == [
        *(6003, 600399, 2, "domain-ownership"),
        *({"user": {"name": "agent:bot"}}, [{"type": "skill", "name": "ledger"}]),
    ]
    token = tenant.token("x", "auditor")
    stream = Connection(stack.url, token["token"]).chunks("/v1/admin/audit/events", follow=True, skill="later")
    call_id = tenant.call("later").call_id
    assert json.loads(next(stream))["call_id"] == call_id
    call_id = tenant.call("later").call_id
    assert json.loads(next(stream))["call_id"] == call_id
    stack.admin("POST", f"tokens/{token['id']}/revoke")
    assert list(stream) == []


def test_events_are_valid_by_the_ocsf_schema(stack, tenant):
    tenant.publish("mine")
    tenant.publish("ledger", domain="finance")
    tenant.client().plan([{"id": "a", "skill": "mine", "args": {}}])
    for skill in ("ledger", "absent"):
        tenant.call(skill)
    stack.admin("POST", "releases/mine/1.0.0/revoke", tenant=tenant.name)
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema("1.1.0")).get_class_schema("api_activity", [])
    validator = jsonschema_rs.validator_for(schema, offline=True)
    events = [one for name in (tenant.name, "_system") for one in stack.events(name, format="ocsf")]
    assert len({one["api"]["operation"] for one in events}) >= 7
    assert {(one["api"]["operation"], error.message) for one in events for error in validator.iter_errors(one)} == set()
    assert not validator.is_valid(events[0] | {"actor": {"user": {"nickname": "x"}}})


def test_an_auditors_reads_are_audited_and_show_no_payload(stack, tenant):
    tenant.publish("echo", ECHO, parameters=LOGIN)
    call_id = tenant.call("echo", {"text": "personal"}).call_id
    auditor = Connection(stack.url, tenant.token("sam", "auditor")["token"])
    paths = [f"/v1/admin/audit/{path}" for path in ("events", "export", "review", f"calls/{call_id}")]
    assert b"personal" not in b"".join(b"".join(auditor.chunks(path)) for path in paths)
    with pytest.raises(SkillcellError, match="role admin"):
        auditor.request("GET", f"/v1/calls/{call_id}/receipt", contents=True)
    assert "personal" in str(stack.admin("GET", f"audit/calls/{call_id}", tenant=tenant.name))
    reads = [(one["actor"], one["request"]) for one in tenant.events(type="audit.read")]
    assert (reads[:4], reads[-1][0]) == ([("auditor:sam", f"GET {path}") for path in paths], "operator:operator")


def test_the_review_report(stack, tenant, site):
    reach = "import urllib.request\ndef run(args): return urllib.request.urlopen(args['url']).status"
    declared = {"network": [site, "idle.example"], "secrets": ["KEY"]}
    cap = {"network": [site, "idle.example", "spare.example"], "secrets": ["KEY"]}
    grants = [{"to": "bot", "skills": ["used", "unused", "read"]}]
    tenant.apply(domains={"orders": {"permissions": cap}, "finance": {"grants": grants}})
    tenant.secret("KEY", "a-secret-value", "idle.example")
    tenant.publish("reach", reach, permissions=declared)
    for name in ("used", "unused", "closed", "read"):
        tenant.publish(name, domain="finance")
    tenant.client().describe("read")
    assert tenant.data("reach", {"url": f"http://{site}/"}) == 200
    for skill, args in (("reach", {"url": "http://other.example/"}), ("used", {}), ("closed", {}), ("closed", {})):
        tenant.call(skill, args)
    found = {
        name: [list(row.values()) for row in rows]
        for name, rows in stack.json("audit", "review", "--tenant", tenant.name).items()
    }
    assert found["cross_domain"] == [
        ["bot", "read", "finance", None, 0],
        ["bot", "unused", "finance", None, 0],
        ["bot", "used", "finance", None, 1],
    ]
    assert found["privileged"] == [["reach", "1.0.0", "orders", declared["network"], ["KEY"], []]]
    assert found["unused"] == [
        ["grant", "bot", "unused"],
        ["network", "reach", "idle.example"],
        ["secrets", "reach", "KEY"],
        ["cap.network", "orders", "spare.example"],
    ]
    assert found["denied"][0] == ["bot", "closed", "domain-ownership", None, 2]
    assert ["bot", "reach", "egress", "other.example:80", 1] in found["denied"]
    assert [one["type"] for one in tenant.events(host="Other.example")] == ["egress.denied"]
