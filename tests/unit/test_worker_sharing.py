"""How a worker shares its turns, slots, capacity and CPU between tenants and agents."""

import queue
import threading
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from skillcell import limits
from skillcell.core.queue.capacity import Capacity, Peers
from skillcell_worker.capacity import NoRoomError, WorkerCapacity, default_slots
from skillcell_worker.cells.cpu import CpuBalancer, CpuUser
from skillcell_worker.invoke import Invoker
from skillcell_worker.sharing import FairSemaphore, Owner, SharedLimit
from skillcell_worker.slots import Slots
from tests.support.stack import until

GREEDY, COLLEAGUE, QUIET = Owner("greedy", "bot"), Owner("greedy", "clerk"), Owner("quiet", "bot")
POOL_MB = 12_000


def test_one_agent_gets_the_semaphores_size_and_another_gets_in_at_once():
    semaphore = FairSemaphore(2)
    assert sum(semaphore.request(GREEDY).granted.is_set() for _ in range(100)) == 2
    assert semaphore.request(QUIET).granted.is_set()
    assert not semaphore.request(Owner("third", "bot")).granted.is_set()


def test_a_tenant_gets_no_more_permits_by_having_many_agents():
    semaphore = FairSemaphore(2)
    assert sum(semaphore.request(Owner("greedy", str(number))).granted.is_set() for number in range(50)) == 2
    assert semaphore.request(QUIET).granted.is_set()


def test_permits_go_to_tenants_in_turn_and_then_to_their_agents():
    semaphore = FairSemaphore(1, extra=0)
    waiting = [semaphore.request(owner) for owner in [GREEDY] * 4 + [COLLEAGUE] + [QUIET] * 2]
    order = []
    while waiting:
        (permit,) = (one for one in waiting if one.granted.is_set())
        order.append(permit.owner)
        waiting.remove(permit)
        semaphore.release(permit)
    assert order == [GREEDY, QUIET, COLLEAGUE, QUIET, GREEDY, GREEDY, GREEDY]


def test_neither_an_agent_nor_a_tenant_can_take_all_of_a_shared_limit():
    limit = SharedLimit(1000)
    assert sum(limit.take(GREEDY) for _ in range(1000)) == 800
    assert sum(limit.take(Owner("greedy", str(number))) for number in range(1000)) == 89
    assert limit.take(QUIET, 100)
    assert not limit.take(QUIET, 12)
    limit.give_back(GREEDY, 800)
    assert limit.take(GREEDY)


def test_idle_slots_have_no_threads_and_busy_ones_stop_at_the_size():
    calls, finish, listening = queue.Queue(), threading.Event(), set()

    def pop():
        listening.add(threading.current_thread())
        with suppress(queue.Empty):
            return calls.get(timeout=0.01)

    slots = Slots(200, pop, lambda _: finish.wait(), lambda: limits.LISTENERS)
    for _ in range(200):
        slots.replenish()
    until(lambda: listening)
    assert len(listening) <= limits.LISTENERS
    for number in range(210):
        calls.put(str(number))
    until(lambda: slots.busy == 200)
    slots.replenish()
    assert (len(listening), calls.qsize()) == (200, 10)
    finish.set()
    until(calls.empty)
    slots.drain()
    until(lambda: not any(thread.is_alive() for thread in listening))


def test_slots_outnumber_the_cells_that_memory_allows():
    assert default_slots(POOL_MB) > POOL_MB // limits.SMALLEST_CELL_MB
    assert default_slots(1_000_000) == limits.WORKER_SLOTS


def worker(peers):
    announced = []
    announcer = SimpleNamespace(announce=announced.append, peers=lambda: peers)
    capacity = WorkerCapacity(Capacity(slots=400, memory_mb=POOL_MB), announcer)
    capacity.announce(healthy=True, draining=False)
    return capacity, announced


def fill(held, capacity, owner, count, memory_mb=256):
    """Returns how many of the calls the worker kept."""
    kept = 0
    for _ in range(count):
        with suppress(NoRoomError):
            held.enter_context(capacity.hold(owner, memory_mb))
            kept += 1
    return kept


def test_a_worker_with_peers_keeps_its_reserve_and_stops_listening_when_full():
    capacity, _ = worker(Peers(1, POOL_MB))
    with ExitStack() as held:
        assert fill(held, capacity, GREEDY, 100) == 40
        assert capacity.listeners() == 1
        assert sum(fill(held, capacity, Owner(str(number), "bot"), 1) for number in range(10)) == 6
        assert fill(held, capacity, QUIET, 1, memory_mb=224) == 1
        assert capacity.listeners() == 0
    assert capacity.listeners() == limits.LISTENERS


def test_a_worker_that_is_alone_gives_nothing_back():
    capacity, _ = worker(Peers(0, 0))
    with ExitStack() as held:
        assert fill(held, capacity, GREEDY, 100) == 100


@pytest.mark.parametrize(("largest_mb", "kept"), [(POOL_MB, 1), (4 * POOL_MB, 0)])
def test_a_call_too_large_for_a_worker_is_given_back_only_if_a_peer_could_hold_it(largest_mb, kept):
    capacity, _ = worker(Peers(1, largest_mb))
    with ExitStack() as held:
        assert fill(held, capacity, GREEDY, 1, memory_mb=2 * POOL_MB) == kept


def test_a_worker_announces_only_what_it_can_offer():
    capacity, announced = worker(Peers(0, 0))
    capacity.announce(healthy=False, draining=False)
    with capacity.hold(GREEDY, 4096):
        capacity.announce(healthy=True, draining=True)
    capacity.withdraw()
    offers = [(one.slots, one.memory_mb, one.reserved_memory_mb) for one in announced]
    assert offers == [(400, POOL_MB, 1536), (0, 0, 0), (1, 4096, 0), (0, 0, 0)]


class Weighted:
    def __init__(self):
        self.id, self.weight = id(self), limits.CPU_WEIGHT

    def set_cpu_weight(self, weight):
        self.weight = weight


def test_forty_working_cells_weigh_no_more_than_one_of_another_tenant_and_recover():
    users = [CpuUser(owner, Weighted(), working=True) for owner in [GREEDY] * 40 + [COLLEAGUE, QUIET]]
    balancer = CpuBalancer(lambda: users)
    for _ in range(10):
        balancer.rebalance()
    *greedy, colleague, quiet = (user.container.weight for user in users)
    assert sum(greedy) <= colleague == quiet == limits.CPU_WEIGHT
    users[:] = [user._replace(working=False) for user in users]
    for _ in range(60):
        balancer.rebalance()
    assert {user.container.weight for user in users} == {limits.CPU_WEIGHT}


def test_a_connection_past_the_agents_share_is_reset_until_another_has_ended():
    invoker = Invoker(None, None, None, None, SharedLimit(10))
    egress = Mock(track=lambda connection: connection, close_socket=lambda connection: connection.close())
    opened = [invoker._connect(GREEDY, egress, None, 0) for _ in range(10)]
    assert (opened.count(None), egress.warn.call_count) == (2, 2)
    opened.append(invoker._connect(QUIET, egress, None, 0))
    assert opened[-1]
    for connection in filter(None, opened):
        connection.close()
    until(lambda: invoker._connect(GREEDY, egress, None, 0)).close()
