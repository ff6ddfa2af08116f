"""The dispatcher's threads are shared in a fair order, and under a budget."""

import asyncio
import threading
import time

import pytest

from skillcell.dispatcher.work.budget import CpuBudget
from skillcell.dispatcher.work.own_thread import SharedRun
from skillcell.dispatcher.work.threads import FairThreads
from skillcell.dispatcher.work.turns import Places, Turns

PLACES = Places(total=8, reserved_for_tenants=2, per_tenant=4, reserved_for_agents=1, per_agent=2)
ONE = Places(total=1, reserved_for_tenants=0, per_tenant=1, reserved_for_agents=0, per_agent=1)


class Lines:
    """Turns on a clock that moves only when a test moves it."""

    def __init__(self, places):
        self.now, self.started, self.tasks = 0, [], []
        self.budget = CpuBudget(rate=1, burst_s=1, clock=lambda: self.now)
        self.turns = Turns(places, self.budget)

    async def ask(self, *owners):
        async def take(owner):
            await self.turns.take(*owner.split("/"))
            self.started.append(owner)

        self.tasks += [asyncio.create_task(take(owner)) for owner in owners]
        await settle()

    async def end(self, owner, cpu_s=0):
        self.turns.give_back(*owner.split("/"), cpu_s)
        await settle()


async def settle():
    for _ in range(3):
        await asyncio.sleep(0)


def test_greedy_agents_and_tenants_leave_places_for_quiet_ones():
    async def check():
        lines = Lines(PLACES)
        await lines.ask(*["a/1"] * 9, *["a/2"] * 9, *["b/1"] * 9, *["b/2"] * 9, *["b/3"] * 9)
        assert lines.started == ["a/1", "a/1", "a/2", "b/1", "b/1", "b/2"]
        await lines.ask("quiet/1")
        assert lines.started[-1] == "quiet/1"

        lines = Lines(PLACES)
        await lines.ask(*["a/1"] * 9, *["a/2"] * 9, "a/quiet", "a/late")
        assert lines.started == ["a/1", "a/1", "a/2", "a/quiet"]

    asyncio.run(check())


def test_tenants_take_turns_and_so_do_their_agents():
    async def check():
        lines = Lines(ONE)
        await lines.ask(*["a/1"] * 3, *["a/2"] * 3, *["b/1"] * 3)
        for _ in range(5):
            await lines.end(lines.started[-1])
        assert lines.started == ["a/1", "b/1", "a/2", "b/1", "a/1", "b/1"]

    asyncio.run(check())


def test_an_agent_past_its_budget_waits_and_nobody_else_does():
    async def check():
        lines = Lines(PLACES)
        await lines.ask("a/1")
        await lines.end("a/1", cpu_s=3)
        await lines.ask("a/1", "a/2", "b/1")
        assert lines.started == ["a/1", "a/2", "b/1"]
        lines.now = 3
        await asyncio.wait_for(asyncio.gather(*lines.tasks), 10)

    asyncio.run(check())


def test_more_agents_earn_a_tenant_no_more_cpu_time():
    lines = Lines(PLACES)
    for agent in "1234":
        lines.budget.charge("many", agent, 1)
    lines.budget.charge("one", "1", 4)
    lines.now = 4
    lines.budget.drain()
    assert lines.budget.fullness("many", "1") == lines.budget.fullness("one", "1") == pytest.approx(2)


def test_a_caller_who_leaves_the_line_takes_no_place():
    async def check():
        lines = Lines(ONE)
        await lines.ask("a/1", "b/1", "c/1", "d/1")
        lines.tasks[1].cancel()
        lines.turns.give_back("a", "1", 0)
        # This one has been given its turn, and has not yet woken up.
        lines.tasks[2].cancel()
        await settle()
        assert lines.started == ["a/1", "d/1"]

    asyncio.run(check())


def test_a_thread_is_charged_and_keeps_its_place_until_its_work_ends():
    release = threading.Event()

    def work():
        until = time.thread_time() + 0.01
        while time.thread_time() < until:
            pass
        release.wait(10)

    async def check():
        budget = CpuBudget(rate=0, burst_s=1)
        threads = FairThreads(ONE, budget)
        first = asyncio.create_task(threads.run("a", "1", work))
        await settle()
        first.cancel()
        second = asyncio.create_task(threads.run("b", "1", lambda: budget.fullness("a", "1")))
        await settle()
        release.set()
        assert await second >= 0.01

    asyncio.run(check())


def test_all_who_ask_during_a_shared_run_share_the_next():
    began, release, runs = threading.Event(), threading.Event(), []

    def work():
        runs.append(1)
        began.set()
        release.wait(10)

    async def check():
        shared = SharedRun(work)
        first = asyncio.create_task(shared())
        await asyncio.to_thread(began.wait)
        others = [asyncio.create_task(shared()) for _ in range(50)]
        await settle()
        others.pop().cancel()
        release.set()
        await asyncio.gather(first, *others)

    asyncio.run(check())
    assert len(runs) == 2
