"""What real workers give to calls that wait, spin, or fit only one of them. Each test starts its own workers."""

from contextlib import suppress

import pytest
from docker.errors import NotFound

from skillcell import limits
from skillcell.core.queue.stats import QueueStats
from tests.chaos.services import Worker
from tests.chaos.witness import Witness
from tests.support import probe
from tests.support.stack import Stack, until


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("home")).running("--workers", 0) as running:
        yield running


@pytest.fixture(scope="module")
def shop(stack):
    tenant = stack.tenant("shop")
    tenant.publish("nap", probe.CODE, limits={"timeout_s": 300, "memory_mb": 128})
    tenant.publish("wordy", probe.CODE, limits={"timeout_s": 300, "memory_mb": 32, "output_mb": 32})
    return tenant


def send(tenant, skill, count):
    return [tenant.call(skill, {"sleep": 200}, wait_s=0).call_id for _ in range(count)]


def cancel(tenant, ids):
    return [tenant.client().cancel(call_id) for call_id in ids]


def started(stack, ids):
    """How many of the calls run in a cell, and how many were claimed and wait."""
    marks = [stack.redis.hmget(f"sc:call:{call_id}", "state", "started") for call_id in ids]
    return marks.count([b"running", b"1"]), marks.count([b"running", b"0"])


def test_a_call_that_one_worker_has_no_room_for_goes_to_the_other_at_no_cost(stack, shop):
    stats = QueueStats(stack.redis)
    with Worker(stack, SKILLCELL_POOL_MEMORY_MB="800"):
        until(stats.worker_slots)
        # This one has room for one cell, and goes on listening with what is left.
        with Worker(stack, SKILLCELL_POOL_MEMORY_MB="224"):
            until(lambda: stats.capacity().memory_mb == 1024)
            ids = send(shop, "nap", 7)
            try:
                until(lambda: len(stack.cells()) == 7 and started(stack, ids) == (7, 0), 60)
            finally:
                ended = cancel(shop, ids)
    assert [one.attempts for one in ended] == [1] * 7
    assert stats.worker_slots() == 0


def test_a_call_that_waits_for_a_cell_is_cancelled_and_frees_its_slot(stack, shop):
    engine = stack.environment.get("DOCKER_HOST") or "unix:///var/run/docker.sock"
    with Witness(engine) as witness, Worker(stack, DOCKER_HOST=witness.host, SKILLCELL_SLOTS="1") as worker:
        assert shop.call("nap").status == "success"
        witness.stall_starts.set()
        ids = send(shop, "wordy", 1)
        until(lambda: started(stack, ids) == (0, 1))
        assert cancel(shop, ids)[0].error.code == "cancelled"
        assert shop.call("nap", wait_s=limits.ENGINE_S / 2).status == "success"
        worker.kill()
    stack.redis.delete("sc:workers")


def test_the_engine_lowers_the_cpu_weight_of_a_tenants_many_busy_cells(stack, shop):
    def weights():
        # The worker may be removing a cell that a killed one left.
        with suppress(NotFound):
            return [stack.engine.api.inspect_container(one)["HostConfig"]["CpuShares"] for one in stack.cells()]
        return []

    until(lambda: not stack.cells())
    with Worker(stack):
        ids = send(shop, "nap", 8)
        try:
            until(lambda: len(found := weights()) == 8 and sum(found) <= 2 * limits.CPU_WEIGHT, 60)
        finally:
            cancel(shop, ids)


def test_calls_that_could_send_far_more_than_their_cells_hold_wait_for_the_workers_buffers(stack, shop):
    with Worker(stack, SKILLCELL_POOL_MEMORY_MB="1024"):
        ids = send(shop, "wordy", 12)
        try:
            # Each may need 27 MB of an allowance of 256.
            until(lambda: len(stack.cells()) == 8 and started(stack, ids) == (8, 4), 60)
        finally:
            cancel(shop, ids)
