"""Accounts for the CPU time that each agent of each tenant has used lately."""

import time
from collections.abc import Callable


class CpuBudget:
    """A leaky bucket for each agent. The buckets drain at `rate` CPU seconds a second in all.

    That rate is split equally among the tenants that have something in a bucket, and then among each one's agents. So
    a tenant alone has all of it, and more agents do not earn a tenant more.
    """

    def __init__(self, rate: float, burst_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate, self._burst_s, self._clock = rate, burst_s, clock
        self._used_s: dict[str, dict[str, float]] = {}
        self._drained_at = clock()
        # All that each tenant was ever charged, for the metrics.
        self.total_s: dict[str, float] = {}

    def charge(self, tenant: str, agent: str, seconds: float) -> None:
        self.drain()
        self.total_s[tenant] = self.total_s.get(tenant, 0) + seconds
        agents = self._used_s.setdefault(tenant, {})
        agents[agent] = agents.get(agent, 0) + seconds

    def fullness(self, tenant: str, agent: str) -> float:
        """From 0 for an agent that has been quiet. At 1 or more, it has used its part of its tenant's burst."""
        agents = self._used_s.get(tenant, {})
        return agents.get(agent, 0) * len(agents) / self._burst_s

    def is_spent(self, tenant: str, agent: str) -> bool:
        if self.fullness(tenant, agent) >= 1:
            self.drain()
        return self.fullness(tenant, agent) >= 1

    def drain(self) -> None:
        """Take from the buckets what the time since the last call has earned."""
        now = self._clock()
        earned_s = (now - self._drained_at) * self._rate
        self._drained_at = now
        # The smallest go first, so that what they do not need is left for the others.
        tenants = sorted(self._used_s, key=lambda tenant: sum(self._used_s[tenant].values()))
        for index, tenant in enumerate(tenants):
            earned_s -= _drain_equally(self._used_s[tenant], earned_s / (len(tenants) - index))
            if not self._used_s[tenant]:
                del self._used_s[tenant]


def _drain_equally(used_s: dict[str, float], earned_s: float) -> float:
    """Returns how much of `earned_s` was needed."""
    left_s = earned_s
    agents = sorted(used_s, key=used_s.__getitem__)
    for index, agent in enumerate(agents):
        drained_s = min(used_s[agent], left_s / (len(agents) - index))
        left_s -= drained_s
        used_s[agent] -= drained_s
        if used_s[agent] <= 0:
            del used_s[agent]
    return earned_s - left_s
