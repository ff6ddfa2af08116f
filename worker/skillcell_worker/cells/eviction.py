"""Chooses the cells that give up their memory. A cell that runs a call never does."""

import time
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from skillcell_worker.cells.cell import Cell
from skillcell_worker.cells.group import PARKED_MB, SOON_S, CellGroup
from skillcell_worker.sharing import Owner, Usage

# A tenant's only cell counts as in use for this long after a call.
_IN_USE_S = 10


class Victim(NamedTuple):
    """An idle or parked cell that could make room."""

    group: CellGroup
    cell: Cell

    @property
    def is_parked(self) -> bool:
        return self.cell is self.group.parked

    @property
    def memory_mb(self) -> int:
        return PARKED_MB if self.is_parked else self.group.memory_mb


class Census:
    """Who holds how much of the pool's memory, and how many cells, at one moment."""

    def __init__(self, groups: Collection[CellGroup]) -> None:
        self.memory = Usage()
        self.cells = Counter[str | Owner]()
        for group in groups:
            self.memory.add(group.owner, group.held_mb)
            count = group.size + 1 if group.parked else group.size
            self.cells[group.owner.tenant] += count
            self.cells[group.owner] += count

    def need(self, group: CellGroup) -> tuple[int, int, int, float]:
        """Sorts groups that wait for a cell. Those of whoever holds the least come first."""
        owner = group.owner
        return self.memory.tenants[owner.tenant], self.memory.agents[owner], group.size, group.waiters[0].since


def victims(groups: Collection[CellGroup], asking: CellGroup, short_mb: int, pool_mb: int) -> Iterator[Victim]:
    """Yield the next cell to go for as long as the caller evicts them, or none if all would not free `short_mb`."""
    census = Census(groups)
    candidates = list(_candidates(groups, asking, census))
    if sum(victim.memory_mb for victim in candidates) < short_mb:
        return
    while candidates:
        parked = [victim for victim in candidates if victim.is_parked]
        # Parked cells may fill at most half of the pool.
        choices = parked if parked and len(parked) * PARKED_MB >= pool_mb // 2 else candidates
        victim = min(choices, key=lambda one: _rank(one, census))
        candidates.remove(victim)
        census.memory.add(victim.group.owner, -victim.memory_mb)
        yield victim


def _candidates(groups: Collection[CellGroup], asking: CellGroup, census: Census) -> Iterator[Victim]:
    now = time.monotonic()
    # A tenant's only cell is not taken to give another key a second one. For a first one it is, but only after a busy
    # key that has several has had a moment to give one back.
    surplus_may_return = now - asking.waiters[0].since < SOON_S and any(one.size > 1 for one in groups)
    spare_only_cells = asking.size > 0 or surplus_may_return
    for group in groups:
        if group is asking:
            continue
        tenant = group.owner.tenant
        is_only = census.cells[tenant] == 1 and tenant != asking.owner.tenant
        # A key whose calls wait gives up only a cell that it has to spare, and only to a key that has none.
        if not group.waiters or (group.size > 1 and not asking.size):
            for cell in group.idle:
                if not (is_only and spare_only_cells and now - cell.last_used < _IN_USE_S):
                    yield Victim(group, cell)
        if group.parked:
            yield Victim(group, group.parked)


def _rank(victim: Victim, census: Census) -> tuple[float, ...]:
    """The lowest goes first: the tenant that holds the most, then its agent, then a key's extra cell, the oldest."""
    group, owner = victim.group, victim.group.owner
    return (
        victim.is_parked and bool(group.waiters),
        census.cells[owner.tenant] == 1,
        -census.memory.tenants[owner.tenant],
        census.cells[owner] == 1,
        -census.memory.agents[owner],
        victim.is_parked,
        group.size == 1,
        victim.cell.last_used,
    )
