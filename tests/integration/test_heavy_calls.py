"""Calls that are slow to check, and fetches while the audit log is stuck, through a real dispatcher."""

import hmac
import json
import sqlite3
from contextlib import closing

import pytest

from skillcell.contract import SkillcellError

ECHO = "def run(args, ctx): return {'n': args['n'], 'rows': args['rows'][:1], 'context': dict(ctx)}"
ROW = {"type": "object", "properties": {f"field_{n}": {"type": "string", "default": "unknown"} for n in range(20)}}
PARAMETERS = {
    "type": "object",
    "properties": {"n": {"type": "integer"}, "rows": {"type": "array", "items": ROW}},
}


@pytest.fixture(scope="module")
def shop(stack):
    tenant = stack.tenant("heavy")
    tenant.publish("rows", ECHO, parameters=PARAMETERS)
    return tenant


@pytest.mark.parametrize("rows", [1, 10_000], ids=["in the dispatcher", "in a helper"])
def test_a_call_is_repaired_filled_and_fingerprinted_as_stored_keys_were(shop, rows):
    args, context = {"rows": [{}] * rows, "n": "3"}, {"z": "é", "a": [1.5]}
    envelope = shop.call("rows", args, context=context, idempotency_key=f"key-{rows}")
    assert envelope.data == {"n": 3, "rows": [dict.fromkeys(ROW["properties"], "unknown")], "context": context}
    assert len(envelope.warnings) == 1

    key = hmac.digest(bytes.fromhex(shop.stack.settings["data_key"]), b"fingerprint", "sha256")
    asked = json.dumps(["heavy", "bot", context, "rows", None, args, {}], sort_keys=True)
    finished = shop.events(call_id=envelope.call_id)[-1]
    assert finished["request_hash"] == hmac.digest(key, asked.encode(), "sha256").hex()[:40]


def test_the_size_limit_applies_after_defaults_are_filled_in(shop):
    error = shop.call("rows", {"n": 1, "rows": [{}] * 300_000}).error
    assert error.code == "too_large"
    assert "defaults are filled in" in error.message


def test_a_fetch_of_an_unknown_call_does_not_wait_for_the_audit_log(shop):
    client = shop.client()
    [path] = shop.stack.home.path.rglob("audit.db")
    with closing(sqlite3.connect(path, timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")
        # Its refusal is an event that cannot reach the log.
        assert shop.call("nothing").error.code == "not_found"
        with pytest.raises(SkillcellError, match="no such call"):
            client.wait("0" * 32)


def test_a_recursive_schema_is_published_reviewed_explained_and_called_through_helpers(shop):
    node = {"type": "object", "properties": {"n": {"type": "integer"}, "next": {"$ref": "#"}}}
    shop.publish("chain", "def run(args): return args", parameters=node)
    with pytest.raises(SkillcellError, match="`n` is now required"):
        shop.publish("chain", "def run(args): return args", version="1.0.1", parameters=node | {"required": ["n"]})
    question = {"agent": "bot", "skill": "chain", "args": {"next": {"n": "two"}}}
    assert "next.n" in shop.stack.admin("POST", "policy/explain", question, tenant=shop.name)["reason"]
    assert shop.data("chain", {"next": {"n": "2"}}) == {"next": {"n": 2}}


def test_a_plan_is_refused_at_once_if_defaults_make_a_step_too_large(shop):
    step = {"id": "one", "skill": "rows", "args": {"n": 1, "rows": [{}] * 30_000}}
    plan = shop.client().plan([step], dry_run=True)
    assert plan.error.code == "too_large"
