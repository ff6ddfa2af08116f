"""Bounds the bytes of bodies that are in memory, for each holder, for each tenant and in all."""

import asyncio
from collections import Counter, deque
from dataclasses import dataclass

from skillcell import limits
from skillcell.dispatcher.traffic.holder import Holder, rate_limited


@dataclass(slots=True)
class Claim:
    """The bytes that one request is counted for."""

    holder: Holder
    size: int = 0


class BufferBudget:
    """A line for each holder. A holder may take more only while it, its tenant and all tenants are below their bounds.

    But a holder that has nothing gets room for one body, unless its tenant has twice its bound.
    """

    def __init__(self) -> None:
        self.tenant_bytes: Counter[str] = Counter()
        self._holder_bytes: Counter[Holder] = Counter()
        self._total = 0
        # In the order of their turns.
        self._lines: dict[Holder, deque[tuple[Claim, int, asyncio.Future[None]]]] = {}

    def refuse_if_line_is_long(self, holder: Holder) -> None:
        """A body that waits is not read, but what arrived with its headers is in memory."""
        problem = "has too many large requests waiting to be read"
        if len(self._lines.get(holder, ())) >= limits.WAITING_BODIES:
            raise rate_limited(holder, "agent-buffers", problem)
        waiting = sum(len(line) for other, line in self._lines.items() if other.tenant == holder.tenant)
        if waiting >= 2 * limits.WAITING_BODIES and holder in self._lines:
            raise rate_limited(holder, "tenant-buffers", problem)

    async def reserve(self, claim: Claim, size: int) -> None:
        """Wait for the holder's turn, and count `size` bytes. Whatever happens, end with `resize(claim, 0)`."""
        if claim.holder not in self._lines and self._has_room(claim.holder):
            self._count(claim, size)
            return
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._lines.setdefault(claim.holder, deque()).append((claim, size, turn))
        await turn

    def resize(self, claim: Claim, size: int) -> None:
        """For bytes that are in memory already, or no longer. It never waits."""
        shrinks = size < claim.size
        self._count(claim, size)
        while shrinks and (holder := next(filter(self._has_room, self._lines), None)):
            line = self._lines.pop(holder)
            waiting, wanted, turn = line.popleft()
            if line:
                self._lines[holder] = line
            if not turn.cancelled():
                self._count(waiting, wanted)
                turn.set_result(None)

    def _count(self, claim: Claim, size: int) -> None:
        change, claim.size = size - claim.size, size
        self._total += change
        self.tenant_bytes[claim.holder.tenant] += change
        self._holder_bytes[claim.holder] += change
        if not self._holder_bytes[claim.holder]:
            del self._holder_bytes[claim.holder]

    def _has_room(self, holder: Holder) -> bool:
        held, tenant_held = self._holder_bytes[holder], self.tenant_bytes[holder.tenant]
        if not held:
            return tenant_held < 2 * limits.TENANT_BUFFER_BYTES
        free = limits.BUFFER_BYTES - self._total
        return held < limits.AGENT_BUFFER_BYTES and tenant_held < min(limits.TENANT_BUFFER_BYTES, free)
