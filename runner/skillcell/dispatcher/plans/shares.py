"""What all the plans of one agent, and of one tenant, may use of a dispatcher."""

from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple, TypeVar

from skillcell import limits
from skillcell.dispatcher.work.budget import CpuBudget
from skillcell.dispatcher.work.threads import FairThreads
from skillcell.dispatcher.work.turns import Places, Turns

T = TypeVar("T")

# Work on less data than this takes less time than handing it to a thread would.
_LIGHT_BYTES = 16 * limits.KB
_SMALL_PLACES = Places(total=256, reserved_for_tenants=128, per_tenant=8, reserved_for_agents=2, per_agent=4)
_LARGE_PLACES = Places(total=16, reserved_for_tenants=14, per_tenant=2, reserved_for_agents=1, per_agent=1)


class Owner(NamedTuple):
    """Whose plan it is."""

    tenant: str
    agent: str


class Allowance:
    """An amount of something for each tenant, of which one agent may have half. Nobody waits for it."""

    def __init__(self, per_tenant: int) -> None:
        self._per_tenant = per_tenant
        self._used: Counter[Owner | str] = Counter()

    def take(self, owner: Owner, amount: int) -> bool:
        if self._used[owner.tenant] + amount > self._per_tenant or self._used[owner] + amount > self._per_tenant / 2:
            return False
        self._used.update({owner: amount, owner.tenant: amount})
        return True

    def give_back(self, owner: Owner, amount: int) -> None:
        for key in (owner, owner.tenant):
            self._used[key] -= amount
            if not self._used[key]:
                del self._used[key]


class PlanShares:
    """Use it from the event loop only."""

    def __init__(self, threads: FairThreads) -> None:
        self.threads = threads
        # A plan's first open step needs none of these. So no plan waits for another, not even for one that it is in.
        self.parallel_steps = Allowance(limits.TENANT_PARALLEL_STEPS)
        # The threads charge for the CPU time, so these turns are charged none.
        self._small, self._large = (Turns(places, CpuBudget(1, 1)) for places in (_SMALL_PLACES, _LARGE_PLACES))

    async def compute(self, owner: Owner, size: int, work: Callable[[], T]) -> T:
        """Run `work`, in one of the owner's threads if it is large. `size` is the bytes that it may go through."""
        return work() if size < _LIGHT_BYTES else await self.threads.run(*owner, work)

    @asynccontextmanager
    async def turn(self, owner: Owner, size: int = 0) -> AsyncIterator[None]:
        """For sending a step or reading results, which hold `size` bytes meanwhile. It must not wait for a call to end.

        An agent sends only a few steps at a time, so that they leave room on the event loop and on the connections to
        Redis. It has only one large piece of work at a time, which bounds the copies that are in memory.
        """
        turns = self._large if size > limits.INLINE_BYTES else self._small
        await turns.take(*owner)
        try:
            yield
        finally:
            turns.give_back(*owner, 0)
