"""Runs the work that a dispatcher does beside answering requests. `services.py` lists it, with its intervals."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any

import redis
import structlog
from sqlalchemy.exc import InterfaceError, OperationalError

from skillcell.contract import SkillcellError
from skillcell.dispatcher.work.own_thread import OwnThread

Work = Coroutine[Any, Any, None]

log = structlog.get_logger()


@asynccontextmanager
async def running(work: Iterable[Work]) -> AsyncIterator[None]:
    """Runs each coroutine as a task until the block ends."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def repeat(work: Callable[[], object], every_s: float, needed: Callable[[], bool] = lambda: True) -> None:
    """Calls `work` in a thread of its own again and again, whether or not it fails.

    A turn is skipped unless it is `needed`. That is asked on the event loop, which costs less than waking a thread.
    """
    thread = OwnThread(work.__qualname__)
    while True:
        try:
            if needed():
                await thread.run(work)
        except (redis.RedisError, OperationalError, InterfaceError, SkillcellError) as error:
            log.warning("background work put off", work=work.__qualname__, reason=str(error))
        except Exception:
            log.exception("background work failed", work=work.__qualname__)
        await asyncio.sleep(every_s)
