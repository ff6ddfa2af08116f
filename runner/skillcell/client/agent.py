"""The sync and the async client. Their methods are the operations in the other files of this package."""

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
from skillcell.client.operations import ApiRequest, ApiResponse, NoResponseError, Operation, Pause

P = ParamSpec("P")
T = TypeVar("T")

# An operation is resumed with this after a pause, and ignores it.
_AFTER_PAUSE = ApiResponse(0, b"")


def _sync(operation: Callable[P, Operation[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return client.run(operation(*args, **kwargs))

    return functools.update_wrapper(method, operation, ("__name__", "__doc__"))


def _async(operation: Callable[P, Operation[T]]) -> Callable[Concatenate["AsyncDriver", P], Coroutine[Any, Any, T]]:
    async def method(client: "AsyncDriver", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await client.run(operation(*args, **kwargs))

    return functools.update_wrapper(method, operation, ("__name__", "__doc__"))


class Client(Connection):
    """Calls skills. A refusal or a failure is an envelope too; only trouble with the request itself raises."""

    call = _sync(calls.call)
    submit = _sync(calls.submit)
    wait = _sync(calls.wait)
    cancel = _sync(calls.cancel)
    search = _sync(calls.search)
    describe = _sync(calls.describe)
    read = _sync(calls.read)
    receipt = _sync(calls.receipt)
    upload = _sync(files.upload)
    attach = _sync(files.attach)
    download = _sync(files.download)
    save = _sync(files.save)
    plan = _sync(plans.plan)
    wait_plan = _sync(plans.wait_plan)
    cancel_plan = _sync(plans.cancel_plan)
    tools = _sync(tool_calls.tools)
    use = _sync(tool_calls.use)
    answer = _sync(tool_calls.answer)

    def run(self, operation: Operation[T]) -> T:
        """Drives an operation to its end, and returns its result."""
        with closing(operation):
            try:
                action = next(operation)
                while True:
                    try:
                        response = self._perform(action)
                    except NoResponseError as error:
                        action = operation.throw(error)
                    else:
                        action = operation.send(response)
            except StopIteration as end:
                result: T = end.value
                return result

    def _perform(self, action: ApiRequest | Pause) -> ApiResponse:
        if isinstance(action, Pause):
            time.sleep(action.seconds)
            return _AFTER_PAUSE
        if isinstance(action.body, Path):
            with action.body.open("rb") as content:
                return self._send(action, content)
        return self._send(action, action.body)

    def _send(self, request: ApiRequest, content: Any) -> ApiResponse:
        with self.stream(request.method, request.path, content=content, **request.params) as response:
            if not (request.sink and response.is_success):
                return ApiResponse(response.status_code, response.read())
            for piece in response.iter_bytes():
                request.sink(piece)
            return ApiResponse(response.status_code, b"")


class AsyncDriver:
    """The methods of the async client, over any transport. A subclass supplies `send`."""

    call = _async(calls.call)
    submit = _async(calls.submit)
    wait = _async(calls.wait)
    cancel = _async(calls.cancel)
    search = _async(calls.search)
    describe = _async(calls.describe)
    read = _async(calls.read)
    receipt = _async(calls.receipt)
    upload = _async(files.upload)
    attach = _async(files.attach)
    download = _async(files.download)
    save = _async(files.save)
    plan = _async(plans.plan)
    wait_plan = _async(plans.wait_plan)
    cancel_plan = _async(plans.cancel_plan)
    tools = _async(tool_calls.tools)
    use = _async(tool_calls.use)
    answer = _async(tool_calls.answer)

    async def send(self, request: ApiRequest) -> ApiResponse:
        raise NotImplementedError

    async def run(self, operation: Operation[T]) -> T:
        """Drives an operation to its end, and returns its result."""
        with closing(operation):
            try:
                action = next(operation)
                while True:
                    try:
                        if isinstance(action, Pause):
                            response = await asyncio.sleep(action.seconds, _AFTER_PAUSE)
                        else:
                            response = await self.send(action)
                    except NoResponseError as error:
                        action = operation.throw(error)
                    else:
                        action = operation.send(response)
            except StopIteration as end:
                result: T = end.value
                return result


class AsyncClient(AsyncDriver):
    """`Client`, for asyncio."""

    def __init__(self, url: str | None = None, token: str | None = None, *, agent: str | None = None) -> None:
        self.url, self.token = locate(url, token)
        self._http = httpx2.AsyncClient(**http_options(self.url, self.token, agent))

    async def send(self, request: ApiRequest) -> ApiResponse:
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
                    return ApiResponse(response.status_code, await response.aread())
                async for piece in response.aiter_bytes():
                    request.sink(piece)
                return ApiResponse(response.status_code, b"")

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
