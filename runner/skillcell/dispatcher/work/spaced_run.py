"""Bounds how often strangers can make the dispatcher do something."""

import asyncio
import time
from collections.abc import Awaitable, Callable


class SpacedRun:
    """Awaits `work` at most once in `every_s`. Each who asks gets a run that began after it asked."""

    def __init__(self, work: Callable[[], Awaitable[None]], every_s: float) -> None:
        self._work, self._every_s = work, every_s
        self._next: asyncio.Task[None] | None = None
        self._not_before = 0.0

    async def __call__(self) -> None:
        if self._next is None:
            self._next = asyncio.create_task(self._run())
        await asyncio.shield(self._next)

    async def _run(self) -> None:
        await asyncio.sleep(self._not_before - time.monotonic())
        self._next, self._not_before = None, time.monotonic() + self._every_s
        await self._work()
