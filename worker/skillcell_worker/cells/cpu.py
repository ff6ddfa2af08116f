"""Shares the CPU between tenants rather than between cells, by the kernel's weights.

A weight matters only while the cores are all busy. A cgroup for each tenant would do this with no upkeep, but Docker
never removes a parent cgroup, and a worker has no access of its own to the engine's machine.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from skillcell import limits
from skillcell_worker.cells.backend import Container
from skillcell_worker.sharing import Owner

# Each change is a request to the backend, so a weight is left alone until it is wrong by this factor.
_TOLERANCE = 4
_CHANGES_AT_ONCE = 8
# How much of an agent's count of working cells is remembered from one look to the next.
_DECAY = 0.9


class CpuUser(NamedTuple):
    """A container, and whether a call or a preload runs in it."""

    owner: Owner
    container: Container
    working: bool


class CpuBalancer:
    """Divides one weight among each tenant's working agents, and an agent's part among its working cells."""

    def __init__(self, users: Callable[[], list[CpuUser]]) -> None:
        self._users = users
        self._weights: dict[str, int] = {}
        self._working: dict[Owner, float] = {}

    def rebalance(self) -> None:
        """Correct the weights that are furthest off. One thread calls this, a few times a second."""
        users = self._users()
        targets = self._targets(users)
        self._weights = {one.container.id: self._weights.get(one.container.id, limits.CPU_WEIGHT) for one in users}
        changes = []
        for owner, container, working in users:
            weight, target = self._weights[container.id], targets.get(owner, limits.CPU_WEIGHT)
            too_high = working and weight >= _TOLERANCE * target
            too_low = target >= _TOLERANCE * weight or weight < target == limits.CPU_WEIGHT
            if too_high or too_low:
                changes.append((max(weight / target, target / weight), container, target))
        changes.sort(key=lambda change: change[0], reverse=True)
        for _, container, target in changes[:_CHANGES_AT_ONCE]:
            container.set_cpu_weight(target)
            self._weights[container.id] = target

    def _targets(self, users: list[CpuUser]) -> dict[Owner, int]:
        """The weight for a cell of each agent that has been working lately."""
        self._working = {owner: count * _DECAY for owner, count in self._working.items() if count * _DECAY >= 1}
        for owner, count in Counter(user.owner for user in users if user.working).items():
            self._working[owner] = max(count, self._working.get(owner, 0))
        agents = Counter(owner.tenant for owner in self._working)
        return {
            owner: max(int(limits.CPU_WEIGHT / agents[owner.tenant] / count), limits.LEAST_CPU_WEIGHT)
            for owner, count in self._working.items()
        }
