"""Runs blocking work in a thread, on behalf of a tenant's agent."""

import asyncio
import contextvars
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from skillcell import limits
from skillcell.dispatcher.work.budget import CpuBudget
from skillcell.dispatcher.work.turns import Places, Turns

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_PLACES = Places(
    total=limits.THREADS,
    reserved_for_tenants=limits.THREADS // 2,
    per_tenant=limits.TENANT_THREADS,
    reserved_for_agents=limits.TENANT_THREADS // 2,
    per_agent=limits.AGENT_THREADS,
)


class FairThreads:
    """The threads that requests may occupy. Each is started when it is first needed."""

    def __init__(self, places: Places = _PLACES, budget: CpuBudget | None = None) -> None:
        self._turns = Turns(places, budget or CpuBudget(limits.THREAD_CPU_SHARE, limits.THREAD_CPU_BURST_S))
        self._executor = ThreadPoolExecutor(places.total, "request")

    async def run(
        self,
        tenant: str,
        agent: str,
        work: Callable[Arguments, Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Wait for the agent's turn, call `work` in a thread, and charge the agent the CPU time that it took."""
        context = contextvars.copy_context()
        cpu_s = 0.0

        def measured() -> Result:
            nonlocal cpu_s
            started = time.thread_time()
            try:
                return context.run(work, *args, **kwargs)
            finally:
                cpu_s = time.thread_time() - started

        await self._turns.take(tenant, agent)
        running = asyncio.get_running_loop().run_in_executor(self._executor, measured)
        # A thread cannot be stopped, so the turn lasts until the work ends, even if its caller has gone.
        running.add_done_callback(lambda _: self._turns.give_back(tenant, agent, cpu_s))
        return await asyncio.shield(running)
