import csv

import pytest

from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.core.crypto import keys
from skillcell.publish import source

WHOSE = "import os\ndef run(args, ctx): return [ctx.tenant, len(os.environ['KEY'])]"
CAP = {"permissions": {"secret_values": ["KEY"]}}


def admin_of(tenant):
    return {"SKILLCELL_TOKEN": tenant.token("x", "admin")["token"]}


def test_a_shared_skill_runs_as_the_installers_own(stack, tenant):
    tenant.apply(domains={"orders": CAP, "finance": {}})
    buyer, stranger = (stack.tenant(f"{tenant.name}-{name}") for name in ("buyer", "stranger"))
    tenant.secret("KEY", "p" * 8)
    buyer.secret("KEY", "b" * 12, domain="finance")
    tenant.publish("whose", WHOSE, description="Tells whose it is.", **CAP)
    selling, buying, label = admin_of(tenant), admin_of(buyer), f"{tenant.name}/whose@1.0.0"
    stack.cli("offer", "whose@1.0.0", "--to", buyer.name, **selling)
    assert stack.admin("GET", "offers", tenant=stranger.name)["offers"] == []
    (offer,) = stack.json("offers", "TELLS", **buying)["offers"]
    (key,) = offer["keys"]
    review = stack.cli("offers", label, **buying).stdout
    assert ("secret_values  KEY" in review, key in review) == (True, True)
    request = {"publisher": tenant.name, "name": "whose", "version": "1.0.0", "domain": "finance", "keys": [key]}
    for who, change, problem in (
        (stranger, {}, "not on offer"),
        (buyer, {"keys": []}, "not accepted"),
        (buyer, {}, "beyond the cap"),
    ):
        with pytest.raises(SkillcellError, match=problem):
            stack.admin("POST", "installs", request | change, tenant=who.name)
    buyer.apply(domains={"orders": {}, "finance": CAP})
    before = tenant.events()
    stack.cli("install", label, "--domain", "finance", "--trust-key", key, **buying)
    assert buyer.client("clerk").call("whose").data == [buyer.name, 12]
    assert buyer.client("clerk").describe("whose").instructions == "Instructions."
    assert buyer.call("whose").error.rule == "domain-ownership"
    assert tenant.events() == before
    assert stack.admin("GET", "usage", tenant=tenant.name)["usage"] == []
    assert tenant.data("whose") == [tenant.name, 8]
    with pytest.raises(SkillcellError, match="installed from"):
        buyer.publish("whose", version="1.1.0", domain="finance")
    stack.cli("revoke", "whose@1.0.0", **selling)
    assert buyer.client("clerk").call("whose").error.rule == "revoked-release"


def test_an_installed_release_stops_with_its_publishers_key(stack, tenant):
    buyer, private = stack.tenant(f"{tenant.name}-buyer"), keys.generate()
    key = stack.admin("POST", "keys", {"tenant": tenant.name, "public_key": keys.public_half(private)})["id"]
    tenant.publisher(private).publish(source.load(tenant.write("s")))
    stack.admin("PUT", "offers/s/1.0.0", {"to": [buyer.name]}, tenant=tenant.name)
    request = {"publisher": tenant.name, "name": "s", "version": "1.0.0", "domain": "orders", "keys": [key]}
    stack.admin("POST", "installs", request, tenant=buyer.name)
    assert f"{buyer.name}/s@1.0.0" in stack.cli("tenant", "suspend", tenant.name).stdout
    with pytest.raises(SkillcellError, match="not on offer"):
        stack.admin("POST", "installs", request, tenant=buyer.name)
    stack.cli("tenant", "resume", tenant.name)
    assert stack.admin("GET", "offers", tenant=buyer.name)["offers"]
    with pytest.raises(SkillcellError, match="is active"):
        stack.admin("POST", f"tenants/{tenant.name}/remove")
    stack.admin("DELETE", "offers/s/1.0.0", tenant=tenant.name)
    assert buyer.data("s") == "Instructions."
    stack.admin("POST", f"keys/{key}/revoke", tenant=tenant.name)
    assert (buyer.call("s").error.rule, buyer.client().search().skills) == ("signature", [])


def test_an_installed_composite_needs_consent_to_call_another_skill(stack, tenant):
    buyer = stack.tenant(f"{tenant.name}-buyer")
    for name in ("a", "b"):
        tenant.publish(name)
        buyer.publish(name)
    for version, names in (("1.0.0", "a"), ("1.1.0", "ab")):
        tenant.publish("s", version=version, steps=[{"id": name, "skill": name} for name in names], result="{{a.data}}")
        stack.admin("PUT", f"offers/s/{version}", {"to": [buyer.name]}, tenant=tenant.name)
    keys = list(stack.admin("GET", "offers", tenant=buyer.name)["offers"][0]["keys"])

    def install(version, **more):
        request = {"publisher": tenant.name, "name": "s", "version": version, "domain": "orders", "keys": keys}
        stack.admin("POST", "installs", request | more, tenant=buyer.name)
        return buyer.call("s").version

    assert install("1.0.0") == "1.0.0"
    with pytest.raises(SkillcellError, match=r"\+ calls b"):
        install("1.1.0")
    assert install("1.1.0", accept_permissions=True) == "1.1.0"


def test_usage_totals_are_the_audit_logs(stack, tenant, tmp_path):
    tenant.publish("sleep", "import time\ndef run(args): time.sleep(args['s'])")
    tenant.publish("fail", "def run(): raise KeyError")
    tenant.publish("unused")
    for skill, args in [("sleep", {"s": 0.1})] * 3 + [("sleep", {}), ("fail", {}), ("absent", {})]:
        tenant.call(skill, args)
    tenant.client().plan([{"id": "a", "skill": "sleep", "args": {"s": 0}}])
    stack.cli("usage", "--tenant", tenant.name, "--csv", tmp_path / "u.csv")
    with open(tmp_path / "u.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["agent"], row["skill"], row["version"], row["calls"]) for row in rows] == [
        ("bot", "fail", "1.0.0", "1"),
        ("bot", "sleep", "1.0.0", "5"),
    ]
    for row in rows:
        own = [e for e in tenant.events() if e["type"] == "call.finished" and e["skill"] == row["skill"]]
        assert [float(row[name]) for name in list(row)[4:]] == [
            len(own),
            sum(e["outcome"] != "success" for e in own),
            round(sum(e["latency_ms"] for e in own) / len(own), 1),
            max(e["latency_ms"] for e in own),
            sum(e["worker_ms"] for e in own) / 1000,
        ]
    assert float(rows[1]["worker_seconds"]) >= 0.3
    idle = stack.json("usage", "--idle", "--tenant", tenant.name)
    assert (idle["never_called"], [one["skill"] for one in idle["always_failing"]]) == (["unused"], ["fail"])
    assert stack.admin("GET", "usage", tenant=tenant.name, until="2020-01-01")["usage"] == []


def test_a_suspended_tenant_can_only_be_audited(stack, tenant):
    tenant.publish("s")
    admin, auditor = (Connection(stack.url, tenant.token("x", role)["token"]) for role in ("admin", "auditor"))
    tenant.client()
    stack.admin("POST", f"tenants/{tenant.name}/suspend")
    assert tenant.call("s").error.rule == "suspended"
    with pytest.raises(SkillcellError, match="suspended"):
        admin.request("GET", "/v1/admin/tokens")
    assert b'"rule":"suspended"' in b"".join(auditor.chunks("/v1/admin/audit/events"))
    stack.admin("POST", f"tenants/{tenant.name}/resume")
    assert tenant.data("s") == "Instructions."
