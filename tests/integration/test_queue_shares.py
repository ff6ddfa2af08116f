"""What one tenant or agent can take of the workers, against a Redis on which nothing else acts."""

import random

import pytest

from skillcell import limits
from skillcell.core.queue import reaper
from skillcell.core.queue.capacity import Capacity, CapacityAnnouncer
from skillcell.core.queue.records import OVERDUE_AT_ONCE
from skillcell.core.queue.stats import QueueStats
from tests.support.stack import until

# Half of a machine with 24 GB, which keeps room for six newcomers.
POOL_MB, NEWCOMERS = 12_000, 6


def announce(queue, slots=400, memory_mb=POOL_MB):
    announcer = CapacityAnnouncer(queue.redis)
    announcer.announce(Capacity(slots=slots, memory_mb=memory_mb))
    return announcer


def send(queue, count=1, memory_mb=256, **who):
    """Admit calls, and return the leases of all that a worker can then start."""
    for _ in range(count):
        assert queue.admit(queue.job(**who), memory_mb=memory_mb).verdict == "accepted"
    return queue.start_all()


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
        started += queue.start_all()
    assert [lease.job.tenant for lease in started] == ["large"]


def test_a_large_call_is_not_kept_out_because_its_tenant_has_a_small_one_running(queue):
    announce(queue)
    send(queue, tenant="large", agent="small")
    running = send(queue, 200)
    assert send(queue, memory_mb=4096, tenant="large") == []
    started = []
    for lease in running[:16]:
        queue.succeed(lease)
        started += queue.start_all()
    assert [lease.job.tenant for lease in started] == ["large"]


def test_a_backlog_that_runs_out_at_once_is_all_ended_in_one_tick(queue):
    jobs = [queue.accepted() for _ in range(3 * OVERDUE_AT_ONCE)]
    for job in jobs:
        queue.pass_deadline(job)
    reaper.Reaper(queue.records).tick()
    assert {queue.state(job) for job in jobs} == {"done"}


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
    while running := running + queue.start_all():
        assert len(running) <= 32
        assert sum(sizes[lease.job.call_id] for lease in running) <= POOL_MB
        finished += queue.succeed(running.pop(chance.randrange(len(running))))
    assert finished == 120
    queue.assert_drained()


def test_a_dead_workers_capacity_lapses_with_no_other_worker_left(queue, monkeypatch):
    monkeypatch.setattr("skillcell.core.queue.capacity.ANNOUNCEMENT_S", 1)
    announce(queue)
    assert QueueStats(queue.redis).worker_slots() == 400
    until(lambda: QueueStats(queue.redis).worker_slots() == 0, 5)
