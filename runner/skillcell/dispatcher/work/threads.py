"""Runs blocking work in a thread, on behalf of a tenant's agent."""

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
        self.budget = budget or CpuBudget(limits.THREAD_CPU_SHARE, limits.THREAD_CPU_BURST_S)
        self._turns = Turns(places, self.budget)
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

        return await self._turns.run(tenant, agent, self._executor, measured, lambda: cpu_s)
