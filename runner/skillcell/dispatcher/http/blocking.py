"""Runs routes, dependencies and streams that block in their holder's own threads.

FastAPI and Starlette would run them in one pool that is first come, first served, and that one tenant could fill.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from fastapi.routing import APIRoute

from skillcell.dispatcher.traffic.exchange import CURRENT_EXCHANGE, in_thread, reserve_response

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def threaded(work: Callable[Arguments, Result]) -> Callable[Arguments, Coroutine[Any, Any, Result]]:
    """The same function for FastAPI to await. What it returns may be large, so it first waits for room."""

    @wraps(work)
    async def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        await reserve_response()
        return await in_thread_with_token(work, *args, **kwargs)

    return run


async def in_thread_with_token(
    work: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """Runs `work` only if the token is still valid when its turn comes. A client can make that wait last for hours."""
    confirm_token = CURRENT_EXCHANGE.get().confirm_token

    def confirmed() -> Result:
        confirm_token()
        return work(*args, **kwargs)

    return await in_thread(confirmed)


async def streamed(chunks: Iterator[Result]) -> AsyncIterator[Result]:
    """The content of a `StreamingResponse`. It holds a thread only while a chunk is being made."""
    while (chunk := await in_thread(next, chunks, None)) is not None:
        yield chunk


class FairRoute(APIRoute):
    """The `route_class` of every router. With it, a route that is a plain function is `threaded`."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, endpoint if inspect.iscoroutinefunction(endpoint) else threaded(endpoint), **options)
