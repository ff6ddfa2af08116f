"""Keeps the work on large plans off the event loop, and off the threads that renew leases."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from skillcell import limits

T = TypeVar("T")

# Work on less data than this takes less time than handing it to a thread would.
_LIGHT_BYTES = 16 * limits.KB
_threads = ThreadPoolExecutor(2, "plans")


async def run(size: int, work: Callable[[], T]) -> T:
    """Run `work`, in a thread if it is large. `size` is the bytes of all the data that it may read."""
    return work() if size < _LIGHT_BYTES else await asyncio.get_running_loop().run_in_executor(_threads, work)
