"""Which cells a pool starts and evicts, and in what order. The backend is a mock whose work a test can hold up."""

import threading
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell_worker.cells import group, launcher
from skillcell_worker.cells.backend import MissingImageError
from skillcell_worker.cells.config import CellConfig
from skillcell_worker.cells.pool import CellPool
from skillcell_worker.sharing import Owner
from tests.support.stack import until

GREEDY, COLLEAGUE, QUIET = Owner("greedy", "bot"), Owner("greedy", "clerk"), Owner("quiet", "bot")
NEWCOMER = Owner("newcomer", "bot")
CORES = 2


class Backend:
    """What a skill's name begins with says where it is held up until `proceed` is set: its pull, start or preload."""

    cores = CORES

    def __init__(self):
        self.proceed, self.started, self.pulled = threading.Event(), [], []

    def start(self, release, runtime):
        name = release.ref.digest
        if name.startswith("pull") and not self.proceed.is_set():
            raise MissingImageError
        self.started.append(name)
        if name.startswith("start"):
            self.proceed.wait()
        ended = threading.Event()
        return SimpleNamespace(ended=ended, remove=ended.set, stream=SimpleNamespace(shutdown=ended.set))

    def pull(self, release):
        self.pulled.append(release.ref.digest)
        self.proceed.wait()


class Cell:
    max_calls, spent = 1_000_000, False

    def __init__(self, container, release, config):
        if release.ref.digest.startswith("preload"):
            container.ended.wait()
            raise SkillcellError("unavailable", "It ended as it started.")
        self.container, self.memory_mb = container, release.manifest.limits.memory_mb
        self.calls = self.last_call_s = 0
        self.started_at = self.last_used = time.monotonic()

    def usable(self):
        return True

    def resize(self, memory_mb):
        self.memory_mb = memory_mb
        return True

    def destroy(self):
        self.memory_mb = 0


class Pool(CellPool):
    def __init__(self, memory_mb):
        self.backend = Backend()
        settings = SimpleNamespace(cell_idle_s=600, cell_age_s=3600)
        super().__init__(settings, memory_mb, CORES, launcher.CellLauncher(self.backend, lambda _: CellConfig()))

    def ask(self, owner, skill, memory_mb=256):
        manifest = SimpleNamespace(limits=SimpleNamespace(memory_mb=memory_mb), preload=[], candidate=False)
        return self.join_line(owner, SimpleNamespace(ref=SimpleNamespace(digest=skill), manifest=manifest))

    def cell_of(self, waiter):
        until(lambda: self.schedule() or waiter.woken.wait(0.05), 5)
        return self.leave_line(waiter)

    def finish(self, waiter):
        cell = self.cell_of(waiter)
        cell.calls += 1
        cell.last_used = time.monotonic()
        self.give_back((waiter.group.owner, waiter.group.release.ref.digest), cell)
        return cell

    def warm(self, owner, skill, memory_mb=256):
        return self.finish(self.ask(owner, skill, memory_mb))


@pytest.fixture
def pool_of(monkeypatch):
    monkeypatch.setattr(launcher, "Cell", Cell)
    pools = []

    def make(memory_mb):
        pools.append(Pool(memory_mb))
        return pools[-1]

    yield make
    for pool in pools:
        pool.backend.proceed.set()
        pool.close()


def test_room_is_made_from_the_tenant_and_then_the_agent_that_holds_the_most(pool_of):
    pool = pool_of(8 * 256)
    # The oldest cells are the ones that must stay.
    modest = [pool.warm(owner, skill) for owner in (QUIET, COLLEAGUE) for skill in "ab"]
    greedy = [pool.warm(GREEDY, skill) for skill in "abcd"]
    pool.warm(NEWCOMER, "a", memory_mb=128)
    assert [cell.memory_mb for cell in modest + greedy] == [256] * 4 + [32, 256, 256, 256]


def test_a_tenants_only_cell_goes_last_however_large_it_is(pool_of):
    pool = pool_of(1024 + 512)
    only = pool.warm(QUIET, "a", memory_mb=1024)
    for skill in "abcdef":
        pool.warm(GREEDY, skill)
    assert only.memory_mb == 1024


def test_a_tenants_only_cell_is_not_taken_to_give_another_a_second_one(pool_of):
    pool = pool_of(512)
    only = pool.warm(QUIET, "a")
    first = pool.ask(GREEDY, "a")
    pool.cell_of(first)
    second = pool.ask(GREEDY, "a")
    assert (pool.take_idle((QUIET, "a")), second.cell) == (only, None)


def test_a_key_whose_cells_are_never_idle_gives_one_up_to_a_newcomer(pool_of):
    pool = pool_of(512)
    running = [pool.ask(GREEDY, "a") for _ in range(10)][:2]
    until(lambda: all(one.cell for one in running))
    newcomer = pool.ask(NEWCOMER, "a")
    pool.finish(running[0])
    assert pool.cell_of(newcomer)
    assert running[1].cell.memory_mb == 256


def test_nothing_is_evicted_for_a_call_that_cannot_fit_yet_and_it_blocks_nobody(pool_of):
    pool = pool_of(12_000)
    pool.warm(QUIET, "a"), pool.warm(QUIET, "b")
    large = [pool.ask(GREEDY, skill, memory_mb=4096) for skill in "abc"]
    assert pool.warm(NEWCOMER, "a")
    assert pool.take_idle((QUIET, "a"))
    assert pool.take_idle((QUIET, "b"))
    pool.finish(large[0])
    assert pool.cell_of(large[2])


def test_many_callers_of_a_light_skill_share_a_few_cells(pool_of, monkeypatch):
    monkeypatch.setattr(group, "SOON_S", 3600)
    pool = pool_of(100_000)
    for waiter in [pool.ask(GREEDY, "a") for _ in range(200)]:
        pool.finish(waiter)
    assert len(pool.backend.started) <= 2 * CORES


def test_callers_of_a_skill_that_sleeps_get_a_cell_each(pool_of):
    pool = pool_of(100_000)
    waiters = [pool.ask(GREEDY, "a") for _ in range(200)]
    assert len({pool.cell_of(waiter) for waiter in waiters}) == len(pool.backend.started) == 200


def test_starts_are_bounded_by_the_cores_and_a_quiet_tenant_does_not_wait_for_them(pool_of):
    pool = pool_of(100_000)
    for number in range(100):
        pool.ask(GREEDY, f"start{number}")
    until(lambda: len(pool.backend.started) >= CORES)
    pool.warm(QUIET, "a")
    assert len(pool.backend.started) == CORES + 1


def test_slow_pulls_are_shared_and_bounded_and_hold_up_no_other_start_or_pull(pool_of):
    pool = pool_of(100_000)
    for number in range(10):
        pool.ask(GREEDY, f"pull{number}"), pool.ask(COLLEAGUE, f"pull{number}")
    until(lambda: len(pool.backend.pulled) >= CORES)
    pool.warm(GREEDY, "a")
    waiter = pool.ask(QUIET, "pull-quiet")
    until(lambda: "pull-quiet" in pool.backend.pulled)
    assert list(Counter(pool.backend.pulled).values()) == [1] * (CORES + 1)
    pool.backend.proceed.set()
    assert pool.cell_of(waiter)


def test_slow_preloads_hold_up_no_other_start(pool_of, monkeypatch):
    monkeypatch.setattr(limits, "BOOT_TURN_S", 0.01)
    pool = pool_of(100_000)
    for number in range(10):
        pool.ask(Owner(str(number), "bot"), "preload")
    until(lambda: len(pool.backend.started) == 10, 5)
    assert pool.warm(QUIET, "a")


@pytest.mark.parametrize("skill", ["preload", "pull"])
def test_a_start_whose_call_has_gone_gives_up_its_memory(pool_of, skill):
    pool = pool_of(256)
    cancelled = pool.ask(GREEDY, skill)
    until(lambda: pool.backend.started or pool.backend.pulled)
    assert pool.leave_line(cancelled) is None
    assert pool.warm(QUIET, "a")
