"""One request with all that it holds, from its headers to the last byte of its response."""

import asyncio
import time
import types
from collections import Counter
from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from skillcell import limits
from skillcell.core.catalog.state import Catalog
from skillcell.dispatcher.traffic.buffers import BufferBudget, Claim
from skillcell.dispatcher.traffic.holder import Holder, rate_limited
from skillcell.dispatcher.traffic.loop_share import LoopShare
from skillcell.dispatcher.traffic.rates import RequestRates
from skillcell.dispatcher.work.threads import FairThreads

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# The time that a request has used is charged when it ends, or once it has come to this much.
_CHARGE_EVERY_S = 0.002


class Traffic:
    """What all requests of a dispatcher share. `connections` is how many the server keeps open at most."""

    def __init__(self, catalog: Catalog, threads: FairThreads, connections: int) -> None:
        self.threads, self.connections = threads, connections
        self.rates, self.loop = RequestRates(catalog), LoopShare()
        # Apart, or requests that hold all of the room for their bodies would wait for ever for room to answer.
        self.request_bodies, self.response_bodies = BufferBudget(), BufferBudget()
        self.tenant_requests: Counter[str] = Counter()
        self._holder_requests: Counter[Holder] = Counter()
        self._requests = 0

    async def load_result(self, tenant: str, agent: str, load: Callable[[], Result]) -> Result:
        """Runs `load` in one of the agent's threads, once the current request has room for a large response."""
        await reserve_response()
        return await self.threads.run(tenant, agent, load)

    def enter(self, holder: Holder) -> None:
        """Count a request as in flight, or raise. Each holds a connection, so each bound leaves some for the others."""
        problem = "has as many requests in flight as it may"
        tenant_bound = min(limits.TENANT_REQUESTS, 2 * (self.connections - self._requests))
        tenant_free = tenant_bound - self.tenant_requests[holder.tenant]
        if tenant_free <= 0:
            raise rate_limited(holder, "tenant-requests", problem)
        if self._holder_requests[holder] * (1 - limits.AGENT_SHARE) >= tenant_free * limits.AGENT_SHARE:
            raise rate_limited(holder, "agent-requests", problem)
        self._count(holder, 1)

    def leave(self, holder: Holder) -> None:
        self._count(holder, -1)
        if not self._holder_requests[holder]:
            del self._holder_requests[holder]

    def _count(self, holder: Holder, change: int) -> None:
        self._requests += change
        self.tenant_requests[holder.tenant] += change
        self._holder_requests[holder] += change


class Exchange:
    """A request and its response. `close` gives back all that it has taken."""

    def __init__(self, traffic: Traffic, holder: Holder) -> None:
        self._traffic, self.holder = traffic, holder
        self._request_body, self._response_body = Claim(holder), Claim(holder)
        self._in_flight = self._refused = self._metering = False
        self._uncharged_s = 0.0
        # Once the request is authenticated, this raises if its token is no longer valid. It blocks.
        self.confirm_token: Callable[[], None] = lambda: None

    async def start(self, counts_towards_rate: bool) -> None:
        """Wait for the holder's turn. Raises if it has too much in flight or in line."""
        self._traffic.enter(self.holder)
        self._in_flight = True
        if counts_towards_rate and (wait_s := self._traffic.rates.count_request(self.holder)):
            await asyncio.sleep(wait_s)
        await self._traffic.loop.wait_for_turn(self.holder)

    async def reserve_request(self, size: int) -> None:
        """Wait until there is room for a body of this size."""
        if size > limits.SMALL_BODY_BYTES and not self._request_body.size:
            self._traffic.request_bodies.refuse_if_line_is_long(self.holder)
            await self._traffic.request_bodies.reserve(self._request_body, size)

    async def reserve_response(self) -> None:
        """Wait until there is room for a response whose size is not known yet."""
        if not self._response_body.size:
            await self._traffic.response_bodies.reserve(self._response_body, limits.ASSUMED_RESPONSE_BYTES)

    def sending(self, size: int) -> None:
        """The response holds this much from now on."""
        if size > limits.SMALL_BODY_BYTES or self._response_body.size:
            self._traffic.response_bodies.resize(self._response_body, size)

    async def pace_refusal(self) -> None:
        if self._refused:
            return
        self._refused = True
        if wait_s := self._traffic.rates.count_refusal(self.holder):
            self._release_bodies()
            await asyncio.sleep(wait_s)

    async def in_thread(
        self, work: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        return await self._traffic.threads.run(self.holder.tenant, self.holder.name, work, *args, **kwargs)

    @types.coroutine
    def metered(self, coroutine: Coroutine[Any, Any, None]) -> Generator[Any, Any, None]:
        """Awaits `coroutine`, and charges the holder the event loop's time in each of its steps."""
        if self._metering:
            yield from coroutine.__await__()
            return
        step: Callable[[Any], Any] = coroutine.send
        given = None
        while True:
            started, self._metering = time.thread_time(), True
            try:
                awaited = step(given)
            except StopIteration:
                return
            finally:
                self._metering = False
                self._uncharged_s += time.thread_time() - started
            if self._uncharged_s > _CHARGE_EVERY_S:
                self._charge()
            try:
                given = yield awaited
                step = coroutine.send
            except BaseException as error:
                given, step = error, coroutine.throw

    def close(self) -> None:
        self._charge()
        self._release_bodies()
        if self._in_flight:
            self._traffic.leave(self.holder)

    def _charge(self) -> None:
        self._traffic.loop.charge(self.holder, self._uncharged_s)
        self._uncharged_s = 0

    def _release_bodies(self) -> None:
        if self._request_body.size:
            self._traffic.request_bodies.resize(self._request_body, 0)
        self.sending(0)


# The exchange that the running task serves. Background work, such as a plan's steps, has none.
CURRENT_EXCHANGE: ContextVar[Exchange] = ContextVar("exchange")


async def in_thread(work: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
    """Runs blocking work in a thread of the current request's holder."""
    return await CURRENT_EXCHANGE.get().in_thread(work, *args, **kwargs)


async def reserve_response() -> None:
    """Call it before loading what may be a large response. Outside a request, it does nothing."""
    if exchange := CURRENT_EXCHANGE.get(None):
        await exchange.reserve_response()
