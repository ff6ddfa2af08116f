"""Shares the event loop: whose request starts next, and how much of the loop's time each has had."""

import asyncio
import time
from collections import defaultdict

from skillcell import limits
from skillcell.dispatcher.traffic.holder import STRANGERS, Holder
from skillcell.dispatcher.traffic.rates import Clock
from skillcell.dispatcher.work.budget import CpuBudget
from skillcell.dispatcher.work.turns import Places, Turns

# How many requests may start in one pass of the event loop.
_STARTS = Places(total=16, reserved_for_tenants=8, per_tenant=2, reserved_for_agents=1, per_agent=1)
# A tenant is alone when no other has sent a request for this long.
_ALONE_AFTER_S = 2


class LoopShare:
    """Keeps the event loop's passes short, and keeps part of its time free while several tenants use it.

    The loop runs all that is ready before it looks for more, and a request needs several passes. So a holder starts
    only one request in each pass, however many it has sent, and none while it is ahead of its share of the time.
    """

    def __init__(self, clock: Clock = time.monotonic) -> None:
        self._clock = clock
        self._budget = CpuBudget(rate=1, burst_s=limits.LOOP_BURST_S, clock=clock)
        self._turns = Turns(_STARTS, self._budget)
        self._latest_tenant: str | None = None
        self._shared_until = 0.0
        self.cpu_s: dict[str, float] = defaultdict(float)

    async def wait_for_turn(self, holder: Holder) -> None:
        if holder.tenant not in (self._latest_tenant, STRANGERS):
            if self._latest_tenant is not None:
                self._shared_until = self._clock() + _ALONE_AFTER_S
            self._latest_tenant = holder.tenant
        await self._turns.take(*holder)
        asyncio.get_running_loop().call_soon(self._turns.give_back, *holder, 0)

    def charge(self, holder: Holder, seconds: float) -> None:
        """The budget is all of the loop's time, so a smaller share is kept by charging more than was used."""
        self.cpu_s[holder.tenant] += seconds
        if holder.tenant == STRANGERS:
            seconds /= limits.STRANGERS_LOOP_SHARE
        elif self._clock() < self._shared_until:
            seconds /= limits.SHARED_LOOP_SHARE
        self._budget.charge(*holder, seconds)
