"""What someone who can write to Redis, but holds no key, can and cannot do."""

import json
import os
import socket

import pytest
from rq import Queue
from rq.job import Callback
from rq.serializers import JSONSerializer

from skillcell import Client
from skillcell.contract import SkillcellError
from skillcell.contract.names import new_id
from skillcell.core.catalog.entries import token_hash
from tests.support.ledger import entries_key
from tests.support.stack import until

QUEUE = "rq:queue:skillcell"


def forgeries(stack, kind):
    return [event for event in stack.events("_system") if event["type"] == f"security.forged_{kind}"]


def refused(stack, call_id):
    return until(lambda: [event for event in forgeries(stack, "job") if event["call_id"] == call_id])


@pytest.mark.parametrize("serializer", [None, JSONSerializer])
def test_a_job_with_a_function_callback_and_webhook_runs_none_of_them(stack, tmp_path, serializer):
    with socket.create_server(("127.0.0.1", 0)) as hook:
        queue = Queue("skillcell", connection=stack.redis, serializer=serializer)
        job = queue.create_job("os.mkdir", [str(tmp_path / "ran")], on_failure=Callback("os.abort"))
        job.save()
        webhooks = [
            {"url": f"http://127.0.0.1:{hook.getsockname()[1]}/", "job_status": one} for one in ("finished", "failed")
        ]
        stack.redis.hset(job.key, "webhooks", json.dumps(webhooks))
        workers = stack.pids("worker")
        queue.push_job_id(job.id)
        assert refused(stack, job.id)
        hook.setblocking(False)
        with pytest.raises(BlockingIOError):
            hook.accept()
    assert not (tmp_path / "ran").exists()
    assert stack.pids("worker") == workers


def test_a_copied_or_replayed_job_does_not_run(stack, tenant):
    tenant.publish("slow", "import time\ndef run(): time.sleep(0.5)")
    call_id = tenant.call("slow", wait_s=0).call_id
    record = stack.redis.hgetall(f"sc:call:{call_id}")
    assert tenant.client().wait(call_id).status == "success"
    for forged_id in (new_id(), call_id):
        stack.redis.hset(f"sc:call:{forged_id}", mapping=record | {b"state": b"fed"})
        stack.redis.rpush(QUEUE, forged_id)
        assert refused(stack, forged_id)
    assert [event["type"] for event in tenant.events()].count("call.finished") == 1


def test_a_replayed_plan_runs_nothing(stack, tenant):
    tenant.publish("slow", "import time\ndef run(): time.sleep(20)")
    steps = [{"id": "a", "skill": "slow"}, {"id": "b", "skill": "slow"}]
    plan_id = tenant.client().plan(steps, max_parallel=1, wait_s=0.3).plan_id
    record = stack.redis.hgetall(f"sc:call:{plan_id}")
    assert tenant.client().cancel_plan(plan_id).final
    encrypted = {name: record[name.encode()] for name in ("job", "input")}
    stack.redis.hset(f"sc:call:{plan_id}", mapping=encrypted | {"state": "fed", "plan": 0})
    stack.redis.zadd("sc:plans", {plan_id: 0})
    assert refused(stack, plan_id)
    assert [event["type"] for event in tenant.events()].count("call.accepted") == 1


def test_one_calls_result_cannot_be_passed_off_as_anothers(stack, tenant):
    tenant.publish("echo", "def run(args): return args")
    first, second = (tenant.call("echo", {"n": n}).call_id for n in (1, 2))
    stack.redis.hset(f"sc:call:{second}", "envelope", stack.redis.hget(f"sc:call:{first}", "envelope"))
    try:
        data = tenant.client().wait(second, 0).data
    except SkillcellError:
        data = None
    assert data in (None, {"n": 2})


def test_a_forged_token_or_grant_gives_nothing(stack, tenant):
    tenant.publish("mine", "def run(): return 1")
    token = {"id": "x", "tenant": tenant.name, "role": "agent", "name": "bot", "expires_at": None}
    policy = {"tenant": tenant.name, "agents": {"clerk": {"domains": ["orders"]}}, "domains": {"orders": {}}}
    clerk, before = tenant.client("clerk"), len(forgeries(stack, "trust"))
    newest = stack.redis.lindex(entries_key(stack.redis), -1)
    entry = json.loads(newest[64:])
    entry["version"] += 1
    entry["changes"] = [
        {"table": "token", "tenant": tenant.name, "name": token_hash("forged"), "value": token},
        {"table": "policy", "tenant": tenant.name, "name": tenant.name, "value": policy},
    ]
    stack.redis.rpush(entries_key(stack.redis), newest[:64] + json.dumps(entry).encode())
    assert Client(stack.url, "forged").call("mine").error.code == "unauthenticated"
    assert clerk.call("mine").error.code == "forbidden"
    assert len(forgeries(stack, "trust")) > before
    assert tenant.data("mine") == 1


def test_a_revocation_cannot_be_undone_by_replay_or_removal(stack, tenant):
    token = tenant.token()
    created = stack.redis.lindex(entries_key(stack.redis), -1)
    stack.admin("POST", f"tokens/{token['id']}/revoke")
    client, revocation = Client(stack.url, token["token"]), stack.redis.rpop(entries_key(stack.redis))
    try:
        assert "older or other trust data" in client.call("any").error.message
    finally:
        stack.redis.rpush(entries_key(stack.redis), revocation, created)
    assert "revoked" in client.call("any").error.message


def test_a_forged_audit_event_is_recorded_only_as_a_forgery(stack, tenant):
    before = len(forgeries(stack, "event"))
    stack.redis.xadd("sc:audit", {"e": json.dumps({"id": new_id(), "tenant": tenant.name, "type": "made.up"})})
    stack.redis.xadd("sc:audit", {"other": os.urandom(9)})
    assert len(forgeries(stack, "event")) == before + 2
    assert "made.up" not in [event["type"] for event in tenant.events()]
