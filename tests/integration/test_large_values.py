"""Calls whose input or result is too large to be kept in Redis."""

import base64
import os

import pytest

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.files import large_values
from skillcell.core.redis_store import keys

TEXT = base64.b64encode(os.urandom(limits.INLINE_BYTES)).decode()
HELD = {"conditions": [{"skills": ["echo"], "when": {"held": {"equals": True}}, "then": "require_approval"}]}
ARGS = {"text": TEXT, "held": False}


@pytest.fixture(scope="module")
def shop(stack):
    tenant = stack.tenant("large", domains={"orders": HELD, "finance": {}})
    tenant.publish("echo", "def run(args): return args")
    return tenant


def stored(shop, call_id="*"):
    return list((shop.stack.home.path / "files" / large_values.FOLDER / shop.name).glob(f"{call_id}-*"))


def test_a_large_call_comes_back_whole_and_its_erasure_leaves_nothing_in_the_store(shop):
    envelope = shop.call("echo", ARGS)
    assert envelope.data == shop.client().wait(envelope.call_id).data == ARGS
    assert shop.stack.redis.memory_usage(keys.call(envelope.call_id)) < 10 * limits.KB
    assert sum(TEXT.encode() in payload for payload in shop.payloads()) == 2
    files = stored(shop, envelope.call_id)
    assert files
    assert not any(TEXT[:64].encode() in file.read_bytes() for file in files)

    shop.stack.admin("POST", "audit/erase", {"call_id": envelope.call_id}, tenant=shop.name)
    assert stored(shop, envelope.call_id) == []
    with pytest.raises(SkillcellError, match="no such call"):
        shop.client().wait(envelope.call_id)


def test_an_approver_sees_a_large_input_and_their_approval_covers_it(shop):
    held = shop.call("echo", ARGS | {"held": True})
    approver = {"SKILLCELL_TOKEN": shop.token("ann", "approver")["token"]}
    (waiting,) = shop.stack.json("approval", "list", **approver)["approvals"]
    assert waiting["args"]["text"] == TEXT
    shop.stack.cli("approval", "approve", held.call_id, **approver)
    assert shop.client().wait(held.call_id).data["text"] == TEXT


def test_a_repeat_of_a_large_call_stores_nothing_more(shop):
    first = shop.call("echo", ARGS, idempotency_key="once")
    before = stored(shop)
    assert shop.call("echo", ARGS, idempotency_key="once").call_id == first.call_id
    assert stored(shop) == before


def test_the_log_keeps_only_the_size_of_a_large_dry_run(shop):
    before = sum(map(len, shop.payloads()))
    assert shop.call("echo", ARGS, dry_run=True).dry_run
    payloads = shop.payloads()
    assert b'{"omitted_bytes":' in payloads[-1]
    assert sum(map(len, payloads)) - before < 2 * limits.KB
