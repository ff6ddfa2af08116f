"""What a tenant's own admin may allow, under the operator's ceilings."""

import pytest

from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError

BOT = {"bot": {"domains": ["orders"]}}
HELD = {"skills": ["pay"], "then": "require_approval"}


def caps(**limits):
    return {"domains": {"orders": {"limits": limits}, "finance": {}}}


@pytest.fixture
def apply_as_admin(tenant):
    admin = Connection(tenant.stack.url, tenant.token("ada", "admin")["token"])
    plain = {"tenant": tenant.name, "agents": BOT, "domains": {"orders": {}}}
    return lambda **policy: admin.request("POST", "/v1/admin/policies", [plain | policy])


@pytest.mark.parametrize(
    ("policy", "ceiling"),
    [
        (caps(timeout_s=86_400), "ceilings.timeout_s"),
        (caps(memory_mb=4097), "ceilings.memory_mb"),
        (caps(cpus=64), "ceilings.cpus"),
        (
            {"domains": {"orders": {"conditions": [HELD | {"approval_expires_in_s": 8 * 86_400}]}}},
            "ceilings.approval_expires_in_s",
        ),
        ({"agents": {"bot": {"quotas": {"backlog": 100_001}}}}, "quotas.backlog"),
    ],
)
def test_an_admin_who_asks_for_more_is_told_the_ceiling_and_who_raises_it(apply_as_admin, policy, ceiling):
    with pytest.raises(SkillcellError, match=f"rule ceiling.*ask the operator to raise {ceiling}"):
        apply_as_admin(**policy)


def test_only_the_operator_changes_ceilings_and_an_admins_policy_keeps_them(tenant, apply_as_admin):
    with pytest.raises(SkillcellError, match="Only the operator changes a tenant's `ceilings`"):
        apply_as_admin(ceilings={"memory_mb": 8192})
    tenant.apply(ceilings={"memory_mb": 8192, "payload_retention_days": 30}, payload_retention_days=30)
    apply_as_admin(**caps(memory_mb=8192), payload_retention_days=7)
    assert tenant.stack.admin("GET", "policy", tenant=tenant.name)["ceilings"]["memory_mb"] == 8192
    with pytest.raises(SkillcellError, match="payload_retention_days is unlimited, above ceilings"):
        apply_as_admin()


def test_a_cap_that_is_above_already_stays_in_force_and_is_listed_but_cannot_grow(tenant, apply_as_admin):
    tenant.apply(**caps(timeout_s=3000))
    tenant.publish("slow", None, limits={"timeout_s": 3000})
    apply_as_admin(**caps(timeout_s=3000))
    assert tenant.call("slow").status == "success"
    listed = f"! {tenant.name}: domains.orders.limits.timeout_s is 3000, above ceilings.timeout_s of 900"
    assert listed in tenant.stack.cli("tenant", "list").stdout
    for more in (caps(timeout_s=3001), {"domains": {"orders": {}, "other": {"limits": {"timeout_s": 3000}}}}):
        with pytest.raises(SkillcellError, match="rule ceiling"):
            apply_as_admin(**more)


def test_a_written_ceiling_holds_over_the_operators_caps_and_over_default_ones(tenant):
    with pytest.raises(SkillcellError, match=r"set ceilings\.timeout_s to 3000 and set ceilings\.memory_mb to 8192"):
        tenant.apply(ceilings={}, **caps(timeout_s=3000, memory_mb=8192))
    tenant.publish("wordy", None, limits={"output_mb": 8})
    tenant.apply(ceilings={"output_mb": 4})
    assert tenant.call("wordy").error.rule == "ceiling"
