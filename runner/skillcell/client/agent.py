"""An agent's clients. Both have the same methods, which are the operations beside this file."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import closing
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx2

from skillcell import limits
from skillcell.client import calls, files, plans, tool_calls
from skillcell.client.connection import Connection, broken, http_options, locate, query
from skillcell.client.steps import Answer, BrokenError, Pause, Request, Steps

P = ParamSpec("P")
T = TypeVar("T")

_NOTHING = Answer(0, b"")


def _sync(operation: Callable[P, Steps[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return client.run(operation(*args, **kwargs))

    return functools.update_wrapper(method, operation, ("__name__", "__doc__"))


def _async(operation: Callable[P, Steps[T]]) -> Callable[Concatenate["AsyncDriver", P], Coroutine[Any, Any, T]]:
    async def method(client: "AsyncDriver", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await client.run(operation(*args, **kwargs))

    return functools.update_wrapper(method, operation, ("__name__", "__doc__"))


class Client(Connection):
    """Calls skills. A refusal or a failure is an envelope too; only trouble with the request itself raises."""

    call, submit, wait, cancel = _sync(calls.call), _sync(calls.submit), _sync(calls.wait), _sync(calls.cancel)
    search, describe, read = _sync(calls.search), _sync(calls.describe), _sync(calls.read)
    receipt = _sync(calls.receipt)
    upload, attach, download, save = _sync(files.upload), _sync(files.attach), _sync(files.download), _sync(files.save)
    plan, wait_plan, cancel_plan = _sync(plans.plan), _sync(plans.wait_plan), _sync(plans.cancel_plan)
    tools, use, answer = _sync(tool_calls.tools), _sync(tool_calls.use), _sync(tool_calls.answer)

    def run(self, steps: Steps[T]) -> T:
        with closing(steps):
            try:
                step = next(steps)
                while True:
                    try:
                        answer = self._take(step)
                    except BrokenError as error:
                        step = steps.throw(error)
                    else:
                        step = steps.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result

    def _take(self, step: Request | Pause) -> Answer:
        if isinstance(step, Pause):
            time.sleep(step.seconds)
            return _NOTHING
        if isinstance(step.body, Path):
            with step.body.open("rb") as content:
                return self._send(step, content)
        return self._send(step, step.body)

    def _send(self, step: Request, content: Any) -> Answer:
        with self.stream(step.method, step.path, content=content, **step.params) as response:
            if not (step.sink and response.is_success):
                return Answer(response.status_code, response.read())
            for piece in response.iter_bytes():
                step.sink(piece)
            return Answer(response.status_code, b"")


class AsyncDriver:
    """Runs operations over whatever `take` does with a request."""

    call, submit, wait, cancel = _async(calls.call), _async(calls.submit), _async(calls.wait), _async(calls.cancel)
    search, describe, read = _async(calls.search), _async(calls.describe), _async(calls.read)
    receipt = _async(calls.receipt)
    upload, attach, download, save = (
        _async(files.upload),
        _async(files.attach),
        _async(files.download),
        _async(files.save),
    )
    plan, wait_plan, cancel_plan = _async(plans.plan), _async(plans.wait_plan), _async(plans.cancel_plan)
    tools, use, answer = _async(tool_calls.tools), _async(tool_calls.use), _async(tool_calls.answer)

    async def take(self, request: Request) -> Answer:
        raise NotImplementedError

    async def run(self, steps: Steps[T]) -> T:
        with closing(steps):
            try:
                step = next(steps)
                while True:
                    try:
                        answer = await (
                            asyncio.sleep(step.seconds, _NOTHING) if isinstance(step, Pause) else self.take(step)
                        )
                    except BrokenError as error:
                        step = steps.throw(error)
                    else:
                        step = steps.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result


class AsyncClient(AsyncDriver):
    """`Client`, for asyncio."""

    def __init__(self, url: str | None = None, token: str | None = None, *, agent: str | None = None) -> None:
        self.url, self.token = locate(url, token)
        self._http = httpx2.AsyncClient(**http_options(self.url, self.token, agent))

    async def take(self, request: Request) -> Answer:
        content: Any = request.body
        headers = {}
        if isinstance(request.body, Path):
            content, headers = _pieces(request.body), {"Content-Length": str(request.body.stat().st_size)}
        url, params = self.url + request.path, query(request.params)
        with broken(self.url):
            async with self._http.stream(
                request.method, url, content=content, params=params, headers=headers
            ) as response:
                if not (request.sink and response.is_success):
                    return Answer(response.status_code, await response.aread())
                async for piece in response.aiter_bytes():
                    request.sink(piece)
                return Answer(response.status_code, b"")

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


async def _pieces(path: Path) -> AsyncIterator[bytes]:
    with await asyncio.to_thread(path.open, "rb") as file:
        while piece := await asyncio.to_thread(file.read, limits.MB):
            yield piece
