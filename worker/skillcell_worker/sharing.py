"""Two ways to share something of the worker between tenants, and between the agents of a tenant."""

import itertools
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from skillcell import limits


class Owner(NamedTuple):
    """The agent on whose behalf something is held."""

    tenant: str
    agent: str


class Usage:
    """How much each tenant and agent holds of one resource. It is not thread-safe."""

    def __init__(self) -> None:
        self.total = 0
        self.tenants = Counter[str]()
        self.agents = Counter[Owner]()

    def add(self, owner: Owner, amount: int) -> None:
        self.total += amount
        self.tenants[owner.tenant] += amount
        self.agents[owner] += amount
        if not self.tenants[owner.tenant]:
            del self.tenants[owner.tenant]
        if not self.agents[owner]:
            del self.agents[owner]


@dataclass(eq=False)
class Permit:
    """One thread's request to a `FairSemaphore`."""

    owner: Owner
    granted: threading.Event = field(default_factory=threading.Event)


class FairSemaphore:
    """Lets `size` threads work at once, and `extra` more for agents that have none of them.

    The next permit goes to the tenant that holds the fewest, and among equals to the one that was served longest ago.
    A tenant's agents take turns in the same way.
    """

    def __init__(self, size: int, extra: int = 1) -> None:
        self._size = size
        self._extra = extra
        self._waiting: list[Permit] = []
        self._granted: set[Permit] = set()
        self._usage = Usage()
        # When each tenant and agent last got a permit. This is forgotten whenever the semaphore falls idle.
        self._served: dict[str | Owner, int] = {}
        self._turns = itertools.count(1)
        self._lock = threading.Lock()

    @contextmanager
    def hold(self, owner: Owner) -> Iterator[Permit]:
        permit = self.request(owner)
        try:
            permit.granted.wait()
            yield permit
        finally:
            self.release(permit)

    def request(self, owner: Owner) -> Permit:
        """Join the line without waiting."""
        permit = Permit(owner)
        with self._lock:
            self._waiting.append(permit)
            self._grant()
        return permit

    def release(self, permit: Permit) -> None:
        """Give a permit back, or leave the line. Doing so twice is harmless."""
        with self._lock:
            if permit in self._granted:
                self._granted.remove(permit)
                self._usage.add(permit.owner, -1)
            elif permit in self._waiting:
                self._waiting.remove(permit)
            self._grant()
            if not self._granted:
                self._served.clear()

    def _grant(self) -> None:
        while self._waiting and self._usage.total < self._size + self._extra:
            eligible = self._waiting
            if self._usage.total >= self._size:
                eligible = [permit for permit in eligible if self._may_have_extra(permit.owner)]
            if not eligible:
                return
            permit = min(eligible, key=self._rank)
            self._waiting.remove(permit)
            self._granted.add(permit)
            self._usage.add(permit.owner, 1)
            self._served[permit.owner.tenant] = self._served[permit.owner] = next(self._turns)
            permit.granted.set()

    def _may_have_extra(self, owner: Owner) -> bool:
        """Its tenant has no permit, or only one other agent has any. So many agents cannot win a tenant more."""
        agents = [one for one in self._usage.agents if one.tenant == owner.tenant]
        return len(agents) <= 1 and owner not in agents

    def _rank(self, permit: Permit) -> tuple[int, int, int, int]:
        owner, usage, served = permit.owner, self._usage, self._served
        return usage.tenants[owner.tenant], served.get(owner.tenant, 0), usage.agents[owner], served.get(owner, 0)


class SharedLimit:
    """A limit on something that may be held for a long time, so that nobody may take all of it.

    A tenant may take more while it holds less than a multiple of what is free, and an agent while it holds less
    than a smaller multiple.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._usage = Usage()
        self._lock = threading.Lock()

    def take(self, owner: Owner, amount: int = 1) -> bool:
        with self._lock:
            free = self._size - self._usage.total
            if amount > free or self._usage.tenants[owner.tenant] >= limits.TENANT_TIMES_FREE * free:
                return False
            if self._usage.agents[owner] >= limits.AGENT_TIMES_FREE * free:
                return False
            self._usage.add(owner, amount)
            return True

    def give_back(self, owner: Owner, amount: int = 1) -> None:
        with self._lock:
            self._usage.add(owner, -amount)
