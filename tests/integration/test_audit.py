import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from skillcell.audit.checkpoint import Verifier
from skillcell.audit.log import AuditLog
from skillcell.audit.verify import verify
from skillcell.contract import SkillcellError
from skillcell.contract.names import new_id
from skillcell.settings import DispatcherSettings


def check(tenant, kept=None):
    lines = b"".join(tenant.stack.operator.chunks("/v1/admin/audit/export", tenant=tenant.name)).splitlines()
    return verify(lines, Verifier.parse(tenant.stack.admin("GET", "audit/key", tenant=tenant.name)["key"]), kept)


def edit(tenant, *statements):
    with closing(sqlite3.connect(tenant.stack.home.dispatcher / "audit.db", timeout=30)) as database, database:
        for statement in statements:
            assert database.execute(f"{statement} AND tenant = ?", [tenant.name]).rowcount


@pytest.fixture
def busy(tenant):
    for _ in range(5):
        tenant.call("absent")
    assert check(tenant).entries == 7
    return tenant


def test_every_admin_act_is_in_the_tenants_log(stack, tenant):
    stack.admin("POST", f"tokens/{tenant.token()['id']}/revoke")
    tenant.publish("one", "def run(): pass")
    stack.admin("POST", "releases/one/1.0.0/revoke", tenant=tenant.name)
    acts = [(event["type"], event["actor"]) for event in tenant.events() if not event["type"].startswith("call.")]
    kinds = ("policy.applied", "token.created", "token.revoked", "release.published", "release.revoked")
    assert acts == [(kind, "operator:operator") for kind in kinds]


@pytest.mark.parametrize(
    "statements",
    [
        ["UPDATE entries SET leaf = replace(leaf, 'not_found', 'success') WHERE seq = 3"],
        ["DELETE FROM entries WHERE seq = 3"],
        ["DELETE FROM entries WHERE seq >= 5"],
        ["UPDATE entries SET seq = -1 WHERE seq = 3"],
        ["DELETE FROM checkpoints WHERE size > 0"],
    ],
    ids=["edit", "removal", "truncation", "reorder", "unsigned"],
)
def test_a1_tampering_in_the_database_is_detected(busy, statements):
    edit(busy, *statements)
    with pytest.raises(SkillcellError, match="does not verify"):
        check(busy)


def test_a1_a_kept_checkpoint_exposes_a_log_that_was_started_again(busy):
    kept = check(busy).checkpoint
    busy.call("absent")
    assert check(busy, kept).entries == 8
    edit(busy, "DELETE FROM entries WHERE 1", "DELETE FROM checkpoints WHERE 1")
    with pytest.raises(SkillcellError, match="the kept checkpoint has 7"):
        check(busy, kept)
    for _ in range(9):
        busy.call("absent")
    with pytest.raises(SkillcellError, match="not those of the kept checkpoint"):
        check(busy, kept)


def test_a1_concurrent_sealers_write_each_event_once(stack, tmp_path):
    settings = DispatcherSettings(**stack.settings, state=tmp_path, redis_url="", registry_url="")
    logs = [AuditLog(settings) for _ in range(4)]
    events = [({"id": new_id(), "tenant": "t"}, None) for _ in range(200)]

    def seal(log):
        for start in range(0, 200, 5):
            log.append(events[start : start + 10])

    with ThreadPoolExecutor() as pool:
        list(pool.map(seal, logs))
    assert verify(b"".join(logs[0].export("t")).splitlines(), logs[0].signer("t").verifier).entries == 200
