"""What one tenant or agent can take of the workers and of Redis, against a Redis on which nothing else acts."""

import asyncio
import json
import random
from collections import Counter

import obstore
import pytest
from obstore.store import MemoryStore

from skillcell import limits
from skillcell.core.policy.model import TenantQuotas
from skillcell.core.queue import log_budget, reaper, scripts
from skillcell.core.queue.capacity import Capacity, CapacityAnnouncer
from skillcell.core.queue.job import Job
from skillcell.core.queue.stats import QueueStats
from skillcell.core.redis_store import keys
from skillcell.dispatcher.audit.appender import Appender
from tests.support.audit import open_log
from tests.support.bare_redis import bare_redis
from tests.support.call_queue import CallQueue, Clock
from tests.support.stack import until

# Half of a machine with 24 GB, which keeps room for six newcomers.
POOL_MB, NEWCOMERS = 12_000, 6
LARGE = "x" * limits.MB


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with bare_redis(tmp_path_factory.mktemp("redis")) as address:
        yield address


@pytest.fixture
def queue(address, monkeypatch):
    clock = Clock()
    monkeypatch.setattr(reaper, "time", clock)
    monkeypatch.setattr("skillcell.core.queue.records.LEASE_MS", 3_600_000)
    with asyncio.Runner() as runner:
        queue = CallQueue(address, runner, clock)
        yield queue
        queue.close()


def announce(queue, slots=400, memory_mb=POOL_MB):
    announcer = CapacityAnnouncer(queue.redis)
    announcer.announce(Capacity(slots=slots, memory_mb=memory_mb))
    return announcer


def send(queue, count=1, memory_mb=256, **who):
    """Admit calls, and return the leases of all that a worker can then start."""
    for _ in range(count):
        assert queue.admit(queue.job(**who), memory_mb=memory_mb).verdict == "accepted"
    return start_all(queue)


def start_all(queue):
    return [queue.claim(call_id) for call_id in iter(queue.deliver, None)]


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
    return [one["path"] for page in obstore.list(queue.objects) for one in page]


# The workers.


@pytest.mark.parametrize("memory_mb", [32, 256, 1024])
def test_one_agent_alone_gets_at_least_85_percent_of_the_pool(queue, memory_mb):
    announce(queue)
    running = send(queue, POOL_MB // memory_mb, memory_mb)
    assert 0.85 <= len(running) * memory_mb / POOL_MB <= 0.9


def test_newcomers_get_in_while_one_tenant_holds_all_that_it_may(queue):
    announce(queue)
    send(queue, 100)
    assert [len(send(queue, tenant=f"new{number}")) for number in range(NEWCOMERS + 1)] == [1] * NEWCOMERS + [0]


@pytest.mark.parametrize("agents", [1, 20])
@pytest.mark.parametrize("memory_mb", [128, 256, 1024, 4096])
def test_a_newcomer_gets_in_beside_three_greedy_tenants(queue, memory_mb, agents):
    announce(queue)
    for tenant in ("a", "b", "c"):
        for agent in range(agents):
            send(queue, min(400, 15_000 // memory_mb) // agents + 1, memory_mb, tenant=tenant, agent=f"agent{agent}")
    assert len(send(queue, tenant="quiet")) == 1


def test_an_agent_gets_in_beside_a_greedy_agent_of_its_tenant_that_has_many_lanes(queue):
    announce(queue)
    for skill in range(200):
        send(queue, skill=f"skill{skill}")
    (lease,) = send(queue, agent="quiet")
    assert lease.job.agent == "quiet"


def test_slots_are_kept_for_newcomers_too(queue):
    announce(queue, slots=16)
    assert len(send(queue, 30, memory_mb=32)) == 14
    assert [len(send(queue, memory_mb=32, tenant=name)) for name in ("a", "b", "c")] == [1, 1, 0]


def test_a_large_call_is_not_kept_out_by_a_stream_of_small_ones(queue):
    announce(queue)
    running = send(queue, 200)
    assert send(queue, memory_mb=4096, tenant="large") == []
    started = []
    for lease in running[:16]:
        queue.succeed(lease)
        started += start_all(queue)
    assert [lease.job.tenant for lease in started] == ["large"]


def test_a_tenant_cannot_hold_others_back_with_a_large_call_of_its_own(queue):
    announce(queue)
    assert len(send(queue, 2, memory_mb=4096)) == 2
    assert send(queue, memory_mb=4096, agent="second") == []
    assert len(send(queue, 20, tenant="other")) == (POOL_MB - 8192) // 256 - NEWCOMERS


def test_a_call_that_no_worker_can_hold_is_fed_so_that_it_gets_its_error(queue):
    announce(queue)
    send(queue, 100)
    assert len(send(queue, memory_mb=2 * POOL_MB, tenant="huge")) == 1


def test_capacity_is_the_sum_over_the_workers_that_are_there(queue):
    announce(queue)
    second = announce(queue)
    assert len(send(queue, 200)) == (2 * POOL_MB) // 256 - 2 * NEWCOMERS
    second.announce(Capacity(slots=0, memory_mb=0))
    assert QueueStats(queue.redis).capacity() == Capacity(slots=400, memory_mb=POOL_MB)


def test_a_call_that_is_put_back_keeps_its_attempts(queue):
    job = queue.accepted()
    for _ in range(2 * limits.ATTEMPTS):
        lease = queue.start(job)
        assert lease.attempts == 1
        assert queue.records.put_back(lease, 0)
        queue.run_reaper()
    assert queue.succeed(queue.start(job))
    queue.assert_drained()


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_calls_stays_within_the_pool_and_all_of_them_run(queue, seed):
    chance, running, sizes = random.Random(seed), [], {}
    announce(queue, slots=32)
    for _ in range(120):
        job = queue.job(tenant=chance.choice("abc"), agent=chance.choice("xy"), skill=chance.choice("st"))
        sizes[job.call_id] = chance.choice([32, 256, 256, 1024, 4096, 11_000])
        queue.admit(job, memory_mb=sizes[job.call_id])
    finished = 0
    while running := running + start_all(queue):
        assert len(running) <= 32
        assert sum(sizes[lease.job.call_id] for lease in running) <= POOL_MB
        finished += queue.succeed(running.pop(chance.randrange(len(running))))
    assert finished == 120
    queue.assert_drained()


# Redis's memory and the log's disk.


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


def test_a_dead_workers_capacity_lapses_with_no_other_worker_left(queue, monkeypatch):
    monkeypatch.setattr("skillcell.core.queue.capacity.ANNOUNCEMENT_S", 1)
    announce(queue)
    assert QueueStats(queue.redis).worker_slots() == 400
    until(lambda: QueueStats(queue.redis).worker_slots() == 0, 5)
