"""Gives work that everybody depends on a thread that no request can occupy."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from skillcell.core.ledger.ledger import Ledger

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class OwnThread:
    """One thread, which does what it is given in order."""

    def __init__(self, name: str) -> None:
        self._executor = ThreadPoolExecutor(1, name)

    async def run(
        self, work: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        return await asyncio.wrap_future(self._executor.submit(work, *args, **kwargs))


class SharedRun:
    """Runs one function in a thread of its own, once for all who ask while the run before is under way.

    Each caller gets a run that began after it asked. However many ask, none waits for more than two runs.
    """

    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        self._executor = ThreadPoolExecutor(1, work.__name__)
        self._latest: Future[object] | None = None

    async def __call__(self) -> None:
        if self._latest is None or self._latest.running() or self._latest.done():
            self._latest = self._executor.submit(self._work)
        await asyncio.shield(asyncio.wrap_future(self._latest))


class LedgerSync(SharedRun):
    """`await ledger_sync()` reads the ledger's new entries."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger.sync)
