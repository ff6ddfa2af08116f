from skillcell.core.proofs import inclusion
from skillcell.core.proofs.checkpoint import VerifierKey
from tests.support.stack import Stack, until


def test_checkpoints_are_copied_payloads_expire_and_the_key_rotates(tmp_path):
    (copies := tmp_path / "copies").mkdir()
    stack = Stack(tmp_path / "home", SKILLCELL_CHECKPOINTS_URL=copies.as_uri(), SKILLCELL_UPKEEP_EVERY_S=0.2)
    with stack.running("--workers", 0):
        tenant, other = stack.tenant("acme", payload_retention_days=0.00001), stack.tenant("other")
        call_id, old_key = tenant.call("absent").call_id, tenant.audit_key()
        until(lambda: not tenant.payloads() and list((copies / "acme").glob("*.checkpoint")))
        assert other.payloads()
        assert "skillcell down" in stack.cli("audit", "rotate-key", check=False).stderr
        stack.cli("down")
        assert sorted(stack.json("audit", "rotate-key")["rotated"]) == ["_system", "acme", "other"]
        stack.up("--workers", 0)
        tenant.call("absent")
        found = stack.json("audit", "verify", "--tenant", "acme", "--key", old_key, "--copies", copies / "acme")
        assert old_key != found["key"] == tenant.audit_key()
        assert inclusion.verify(tenant.client().receipt(call_id), VerifierKey.parse(old_key))["outcome"] == "not_found"
