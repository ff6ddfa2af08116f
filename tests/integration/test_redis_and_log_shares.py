"""What one tenant or agent can take of Redis's memory and of the log's disk."""

import json
import time
from collections import Counter
from types import SimpleNamespace

import obstore
import pytest
from obstore.store import MemoryStore

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.events.types import CallNoted
from skillcell.core.policy.model import TenantQuotas
from skillcell.core.queue import log_budget, scripts
from skillcell.core.queue.job import Job
from skillcell.core.queue.stats import QueueStats
from skillcell.core.redis_store import keys
from skillcell.dispatcher.audit.appender import Appender
from skillcell.dispatcher.calls.results import Results
from skillcell.dispatcher.work.threads import FairThreads
from tests.support.audit import open_log
from tests.support.stack import until

LARGE = "x" * limits.MB


def held(queue, tenant="acme"):
    return QueueStats(queue.redis).holdings(tenant).redis_bytes


def pass_time(queue):
    """Make every period in which something expires lie in the past."""
    queue.redis.zadd(keys.EXPIRY_PERIODS, dict.fromkeys(queue.redis.zrange(keys.EXPIRY_PERIODS, 0, -1), 1))
    queue.run_reaper()


def append_events(queue, folder):
    log = open_log(folder)
    Appender(queue.redis, queue.cipher, log, queue.records.replication, queue.values).flush()
    return log


def stored_objects(queue):
    return [one["path"] for page in obstore.list(queue.objects) for one in page if "_markers" not in one["path"]]


def verdicts(queue, count, arguments, **who):
    return Counter(queue.admit(queue.job(**who), **arguments).verdict for _ in range(count))


@pytest.mark.parametrize(
    ("rule", "arguments"),
    [
        ("memory", {"free_redis_bytes": 50_000}),
        ("log", {"log_budget": scripts.LogBudget(bytes_per_ms=1e-6, burst_bytes=40_000)}),
        ("backlog", {"input_bytes": 25_000}),
    ],
)
def test_an_agent_is_refused_before_its_tenant_and_its_tenant_before_any_other(queue, rule, arguments, tmp_path):
    verdicts(queue, 60, arguments)
    # Events that wait for the appender count against the tenant alone.
    append_events(queue, tmp_path)
    greedy = verdicts(queue, 30, arguments)
    assert set(greedy) - {"accepted"} == {f"agent-{rule}"}
    assert set(verdicts(queue, 60, arguments, agent="second")) == {"accepted", f"tenant-{rule}"}
    assert verdicts(queue, 1, arguments, tenant="other") == {"accepted": 1}


def test_a_dry_run_counts_towards_the_rate_and_queues_nothing(queue):
    slow = scripts.Quota(rate_per_s=0.001, backlog=10, concurrency=0)
    assert verdicts(queue, 3, {"dry_run": True, "agent_quota": slow}) == {"accepted": 1, "agent-rate": 2}
    assert (len(queue.events()), queue.redis.keys(keys.CALL_PREFIX + "*")) == (1, [])


def test_a_tenants_log_budget_shrinks_with_the_free_disk():
    gb = 1024 * limits.MB
    assert log_budget.budget_of(TenantQuotas(), None).burst_bytes == 10 * gb
    short = log_budget.budget_of(TenantQuotas(), 4 * gb)
    assert short.burst_bytes + short.bytes_per_ms * 86_400_000 == pytest.approx(3 * gb)


def test_all_that_a_tenant_holds_is_released_in_the_end(queue, tmp_path):
    job = queue.job()
    queue.admit(job, idempotency_key=keys.IDEMPOTENCY_PREFIX + "a", idempotency_s=60)
    assert queue.succeed(queue.start(job))
    queue.admit(queue.job(), cached=True)
    plan = queue.start(queue.accepted(plan=True))
    queue.save_progress(plan)
    assert queue.succeed(plan)
    with_events = held(queue)
    append_events(queue, tmp_path)
    assert with_events > held(queue) > 0
    pass_time(queue)
    assert queue.redis.hmget(keys.load("acme"), "held", "held/bot") == [b"0", b"0"]


def test_results_leave_redis_sooner_once_their_tenant_holds_much(queue):
    def keeps_result_s(tenant):
        job = queue.accepted(tenant=tenant)
        queue.succeed(queue.start(job))
        return queue.redis.ttl(keys.call(job.call_id))

    queue.redis.hset(keys.load("greedy"), "held", 100 * limits.MB)
    assert keeps_result_s("greedy") <= 2
    assert keeps_result_s("quiet") > 3000


def test_an_admission_that_is_sent_again_after_the_result_has_left_redis_runs_nothing(queue):
    queue.redis.hset(keys.load("acme"), "held", 100 * limits.MB)
    job = queue.accepted()
    queue.succeed(queue.start(job))
    queue.redis.delete(keys.call(job.call_id))
    assert queue.admit(job).verdict == "accepted"
    assert queue.deliver() is None
    queue.assert_drained()


def test_a_result_that_has_left_redis_is_found_before_the_appender_has_come_round(queue, tmp_path):
    queue.redis.hset(keys.load("acme"), "held", 100 * limits.MB)
    job, log = queue.accepted(), open_log(tmp_path)
    queue.succeed(queue.start(job))
    queue.redis.delete(keys.call(job.call_id))
    appender = Appender(queue.redis, queue.cipher, log, queue.records.replication, queue.values)
    health, settings = SimpleNamespace(now=time.time), SimpleNamespace(result_retention_s=3600, result_in_redis_s=600)
    results = Results(queue.cipher, queue.submitter, queue.records, health, log, appender, FairThreads(), settings)
    assert json.loads(queue.run(results.find("acme", "bot", job.call_id)).envelope)["status"] == "success"


def test_queued_calls_wait_once_their_agents_results_have_overrun_the_log_budget(queue):
    budget = {"log_budget": scripts.LogBudget(bytes_per_ms=1e-6, burst_bytes=1_000_000), "concurrency": 1}
    assert verdicts(queue, 50, budget) == {"accepted": 50}
    finished = 0
    while running := queue.start_all():
        finished += queue.records.finish(running[0], running[0].job.envelope("success", "Done.", data="x" * 100_000))
    assert finished == 8
    assert verdicts(queue, 1, budget, agent="second") == {"accepted": 1}
    (lease,) = queue.start_all()
    queue.succeed(lease)
    assert (lease.job.agent, queue.start_all()) == ("second", [])
    # By then the budget has grown back.
    queue.redis.hset(keys.load("acme"), "log-rate", 1e6)
    until(lambda: queue.run_reaper() or queue.redis.llen(keys.RQ_QUEUE), 5)


def test_the_events_of_a_running_call_count_against_the_log_budget(queue):
    budget = {"log_budget": scripts.LogBudget(bytes_per_ms=1e-6, burst_bytes=10_000)}
    job = queue.job()
    queue.admit(job, **budget)
    before, event = held(queue), job.event(queue.cipher, CallNoted(type="call.printed"))
    scripts.RECORD.run(queue.redis, scripts.Record(tenant="acme", agent="bot", event=event, log_bytes=8000))
    assert held(queue) > before + len(event)
    assert verdicts(queue, 1, budget) == {"agent-log": 1}


def finish_large(queue):
    job = queue.accepted()
    assert queue.records.finish(queue.start(job), job.envelope("success", "Done.", data=LARGE))
    return job


def test_a_large_result_is_kept_outside_redis_and_reaches_its_caller_and_the_log(queue, tmp_path):
    job = finish_large(queue)
    assert sum(queue.redis.memory_usage(key) for key in queue.redis.scan_iter()) < 100 * limits.KB
    assert json.loads(queue.fetch(job).envelope)["data"] == LARGE
    last = append_events(queue, tmp_path).of_call("acme", job.call_id, with_payloads=True)[-1]
    assert LARGE.encode() in queue.cipher.decrypt(last.encrypted, "event")


def test_a_large_value_is_swept_only_once_nothing_needs_it(queue, tmp_path):
    def sweep_all_that_has_a_time():
        for reference in queue.redis.zrange(keys.LARGE_VALUE_EXPIRY, 0, -1):
            queue.redis.zadd(keys.LARGE_VALUE_EXPIRY, {reference: 1})
        queue.values.sweep()
        return len(stored_objects(queue))

    job = queue.job()
    queue.admit(job, input=queue.values.store("acme", job.call_id, job.encrypt_input(queue.cipher, LARGE.encode())))
    queue.values.store("acme", job.call_id, b"What a crash left behind." * 100_000)
    assert sweep_all_that_has_a_time() == 1
    claim = queue.records.claim(queue.deliver(), Job)
    assert claim.input == LARGE.encode()
    queue.records.finish(claim.lease, job.envelope("success", "Done.", data=LARGE))
    # The last event still waits for the appender.
    assert sweep_all_that_has_a_time() == 1
    append_events(queue, tmp_path)
    assert sweep_all_that_has_a_time() == 0


def test_an_event_reaches_the_log_even_if_the_store_loses_its_payload(queue, tmp_path):
    job = finish_large(queue)
    obstore.delete(queue.objects, stored_objects(queue))
    last = append_events(queue, tmp_path).of_call("acme", job.call_id, with_payloads=True)[-1]
    assert (last.event["type"], "payload_sha256" in last.event, last.encrypted) == ("call.finished", True, None)


def test_a_payload_that_cannot_be_read_holds_up_only_its_own_tenants_events(queue, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError("Input/output error")

    large, later, other = finish_large(queue), queue.accepted(), queue.accepted(tenant="other")
    log = open_log(tmp_path)
    appender = Appender(queue.redis, queue.cipher, log, queue.records.replication, queue.values)
    with monkeypatch.context() as patch:
        patch.setattr(obstore, "head", fail)
        appender.flush("other")
        with pytest.raises(SkillcellError, match="store"):
            appender.flush("acme")
    assert (len(log.of_call("other", other.call_id)), log.of_call("acme", later.call_id)) == (1, [])
    appender.flush("acme")
    assert log.of_call("acme", large.call_id)[-1].event["seq"] < log.of_call("acme", later.call_id)[0].event["seq"]


def test_a_call_whose_lease_runs_out_while_its_input_is_read_is_run_again(queue, monkeypatch):
    job, load = queue.job(), queue.values.load
    queue.admit(job, input=queue.values.store("acme", job.call_id, job.encrypt_input(queue.cipher, LARGE.encode())))

    def load_slowly(stored):
        queue.expire_lease(job)
        queue.run_reaper()
        return load(stored)

    monkeypatch.setattr(queue.values, "load", load_slowly)
    lease = queue.start(job)
    assert (queue.records.set_started(lease, started=True), queue.state(job)) == (False, "delayed")


def test_a_large_result_stays_in_redis_while_the_store_is_away(queue, monkeypatch):
    def fail(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(obstore, "put", fail)
    assert json.loads(queue.fetch(finish_large(queue)).envelope)["data"] == LARGE


def test_a_call_whose_input_cannot_be_read_is_tried_again_and_then_fails_unrun(queue):
    job = queue.job()
    queue.admit(job, input=queue.values.store("acme", job.call_id, job.encrypt_input(queue.cipher, LARGE.encode())))
    queue.values._objects = MemoryStore()
    for _ in range(limits.ATTEMPTS):
        assert queue.start(job) is None
        queue.end_delay(job)
        queue.run_reaper()
    assert queue.outcome(job) == "unavailable"
    queue.assert_drained()


def test_a_forged_reference_reads_and_deletes_nothing_outside_the_folder_of_values(queue):
    obstore.put(queue.objects, "acme/file", b"An agent's file.")
    forged = b"\0_values/../acme/file\n"
    queue.redis.zadd(keys.LARGE_VALUE_EXPIRY, {forged: 1, b"\0acme/file\n": 1})
    queue.values.sweep()
    assert (queue.values.load(forged), stored_objects(queue)) == (forged, ["acme/file"])
