"""Decides whose work gets the next of a fixed number of places, such as threads or processes."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import TypeVar

from skillcell.dispatcher.work.budget import CpuBudget

Result = TypeVar("Result")

# How often the lines are looked at again while somebody waits for a budget to drain.
_RECHECK_S = 0.02


@dataclass(frozen=True, slots=True, kw_only=True)
class Places:
    """How many turns may run at once. Those that are reserved go only to whoever has none running."""

    total: int
    reserved_for_tenants: int
    per_tenant: int
    reserved_for_agents: int
    per_agent: int


@dataclass(slots=True)
class _Agent:
    running: int = 0
    last_turn: int = 0
    waiting: deque[asyncio.Future[None]] = field(default_factory=deque)


@dataclass(slots=True)
class _Tenant:
    running: int = 0
    last_turn: int = 0
    agents: dict[str, _Agent] = field(default_factory=dict)


class Turns:
    """A line for each agent of each tenant. The tenants take turns, and so do the agents within each.

    Use it from the event loop only.
    """

    def __init__(self, places: Places, budget: CpuBudget) -> None:
        self._places, self._budget = places, budget
        self._tenants: dict[str, _Tenant] = {}
        self._running = 0
        self._turn_numbers = itertools.count(1)
        self._recheck: asyncio.TimerHandle | None = None

    async def run(
        self, tenant: str, agent: str, executor: Executor, work: Callable[[], Result], cpu_s: Callable[[], float]
    ) -> Result:
        """Do `work` in a turn. Afterwards `cpu_s` is asked what to charge for it."""
        await self.take(tenant, agent)
        running = asyncio.get_running_loop().run_in_executor(executor, work)
        # A thread cannot be stopped, so the turn lasts until the work ends, even if its caller has gone.
        running.add_done_callback(lambda _: self.give_back(tenant, agent, cpu_s()))
        return await asyncio.shield(running)

    async def take(self, tenant: str, agent: str) -> None:
        """Wait for a turn, which must be ended with `give_back`."""
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._tenants.setdefault(tenant, _Tenant()).agents.setdefault(agent, _Agent()).waiting.append(turn)
        self._start_turns()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.give_back(tenant, agent, 0)
            raise

    def give_back(self, tenant: str, agent: str, cpu_s: float) -> None:
        self._budget.charge(tenant, agent, cpu_s)
        self._running -= 1
        self._tenants[tenant].running -= 1
        self._tenants[tenant].agents[agent].running -= 1
        self._start_turns()

    def _start_turns(self) -> None:
        self._budget.drain()
        while ready := self._ready():
            tenant, agent = min(ready, key=_precedence)
            self._running += 1
            tenant.running += 1
            agent.running += 1
            tenant.last_turn = agent.last_turn = next(self._turn_numbers)
            agent.waiting.popleft().set_result(None)
        if self._recheck:
            self._recheck.cancel()
            self._recheck = None
        if any(agent.waiting for tenant in self._tenants.values() for agent in tenant.agents.values()):
            self._recheck = asyncio.get_running_loop().call_later(_RECHECK_S, self._start_turns)

    def _ready(self) -> list[tuple[_Tenant, _Agent]]:
        """Whoever waits and may start now. Those who neither wait nor run are forgotten."""
        ready = []
        for tenant_name, tenant in list(self._tenants.items()):
            for agent_name, agent in list(tenant.agents.items()):
                while agent.waiting and agent.waiting[0].cancelled():
                    agent.waiting.popleft()
                if agent.waiting and self._may_start(tenant, agent, self._budget.fullness(tenant_name, agent_name)):
                    ready.append((tenant, agent))
                elif not (agent.waiting or agent.running):
                    del tenant.agents[agent_name]
            if not tenant.agents:
                del self._tenants[tenant_name]
        return ready

    def _may_start(self, tenant: _Tenant, agent: _Agent, fullness: float) -> bool:
        places = self._places
        total, per_tenant, per_agent = places.total, places.per_tenant, places.per_agent
        if tenant.running:
            total -= places.reserved_for_tenants
        if agent.running:
            per_tenant -= places.reserved_for_agents
        if fullness >= 0.5:
            # A turn is charged only when it ends, so several at once could overrun the budget by far.
            per_agent = 1
        return fullness < 1 and self._running < total and tenant.running < per_tenant and agent.running < per_agent


def _precedence(line: tuple[_Tenant, _Agent]) -> tuple[int, ...]:
    tenant, agent = line
    return tenant.running, tenant.last_turn, agent.running, agent.last_turn
