"""A call's record from the dispatcher's side: admitting the call, and waiting for its envelope."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import redis.asyncio
import structlog
from pydantic_core import to_json

from skillcell.contract import SkillcellError, Status
from skillcell.contract.names import new_id
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.files.large_values import LargeValues, is_reference
from skillcell.core.queue import scripts
from skillcell.core.queue.job import Job, decrypt_job
from skillcell.core.queue.states import CallState
from skillcell.core.redis_store import keys
from skillcell.core.redis_store.replication import Replication

_ID_BYTES = 32
_CONNECTIONS = 32
_SILENCE_S = 5
# As in memory.lua: for how long Redis remembers a call whose result has left it early.
_KEEP_ENDED_S = 120
_MARGIN_S = 30

log = structlog.get_logger()

# Resolves to the encrypted envelope, or to empty bytes if the waiter must read the record.
Waiter = asyncio.Future[bytes]
# Does blocking work off the event loop, for a tenant and an agent.
RunInThread = Callable[[str, str, Callable[[], bytes]], Awaitable[bytes]]


class CallStatus(NamedTuple):
    """How a call stands: its envelope as JSON, and whether that is its last."""

    job: Job
    envelope: bytes
    final: bool


class Submitter:
    """Admits calls, and wakes whoever waits for one when it ends. `listen` and `poll` must be running."""

    def __init__(
        self,
        connection: redis.asyncio.Redis,
        cipher: Cipher,
        replication: Replication,
        values: LargeValues,
        in_thread: RunInThread,
    ) -> None:
        self._values, self._in_thread = values, in_thread
        self._redis, self._cipher, self._replication = connection, cipher, replication
        self.channel = keys.RESULTS_CHANNEL_PREFIX + new_id()
        self._last_heard = 0.0
        self._waiters: dict[str, list[Waiter]] = {}
        # A thousand callers at once share a few connections.
        self._connections = asyncio.Semaphore(_CONNECTIONS)

    async def admit(self, arguments: scripts.Admit) -> scripts.Admitted:
        async with self._connections:
            return await self._replication.run_async(self._redis, scripts.ADMIT, arguments)

    async def may_exist(self, call_id: str) -> bool:
        """False only if Redis answers that it has no such call."""
        with suppress(redis.RedisError):
            async with self._connections:
                return bool(await self._redis.exists(keys.call(call_id), keys.ENDED_PREFIX + call_id))
        return True

    async def cached(self, key: str) -> Any:
        async with self._connections:
            return await self._redis.get(key)

    async def end_may_be_unlogged(self, call_id: str, hot_s: int) -> bool:
        """Whether a call that is not in Redis could have left it before its last event reached the log."""
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.exists(keys.ENDED_PREFIX + call_id)
        pipeline.xrange(keys.AUDIT_EVENTS, count=1)
        pipeline.time()
        async with self._connections:
            left_early, oldest, (now_s, _) = await pipeline.execute()
        if not oldest:
            return False
        behind_s = now_s - int(oldest[0][0].partition(b"-")[0]) / 1000
        return bool(left_early or behind_s > min(hot_s, _KEEP_ENDED_S) - _MARGIN_S)

    async def audit_if_current(self, cursor: str, event: bytes | None) -> bool:
        """Append an audit event, unless the ledger has grown past `cursor`. Returns whether it had not."""
        async with self._connections:
            return await scripts.NOTE.run_async(self._redis, scripts.Note(cursor=cursor, event=event))

    @contextmanager
    def waiter(self, call_id: str) -> Iterator[Waiter]:
        """Enter this before you admit or fetch the call, or its end could be announced while nobody listens."""
        waiter: Waiter = asyncio.get_running_loop().create_future()
        self._waiters.setdefault(call_id, []).append(waiter)
        try:
            yield waiter
        finally:
            self._waiters[call_id].remove(waiter)
            if not self._waiters[call_id]:
                del self._waiters[call_id]

    async def fetch(self, call_id: str, watch: bool = False, owner: tuple[str, str] | None = None) -> CallStatus | None:
        """None if Redis has no such call, or if it is not of the tenant and agent that `owner` names.

        With `watch`, its end will also be announced to this dispatcher.
        """
        fetch = scripts.Fetch(call_id=call_id, watcher=self.channel if watch else None)
        async with self._connections:
            record = await scripts.FETCH.run_async(self._redis, fetch)
        try:
            job = decrypt_job(self._cipher, call_id, record.job)
            if owner and owner != (job.tenant, job.agent):
                return None
            if record.state == CallState.DONE.encode():
                return CallStatus(job, await self._envelope(job, record.envelope), final=True)
        except ForgedError:
            return None
        return _unfinished(job, record)

    async def _envelope(self, job: Job, stored: bytes | None) -> bytes:
        if not is_reference(stored):
            return job.decrypt_envelope(self._cipher, stored)
        return await self._in_thread(
            job.tenant, job.agent, lambda: job.decrypt_envelope(self._cipher, self._values.load(stored))
        )

    async def wait(self, job: Job, waiter: Waiter, seconds: float) -> CallStatus:
        """How the call stands when it ends, or after `seconds` at the latest."""
        if seconds <= 0:
            return _unfinished(job)
        timer = asyncio.get_running_loop().call_later(seconds, _wake, waiter, b"")
        try:
            encrypted = await waiter
        finally:
            timer.cancel()
        with suppress(ForgedError, SkillcellError):
            return CallStatus(job, await self._envelope(job, encrypted), final=True)
        with suppress(redis.RedisError, SkillcellError):
            if status := await self.fetch(job.call_id):
                return status
        return _unfinished(job)

    async def listen(self) -> None:
        """Stay subscribed to this dispatcher's channel.

        A subscriber sends nothing, so it would never notice a server that is gone. `poll` therefore publishes an empty
        message each second, and a subscription that falls silent is made anew.
        """
        while True:
            self._last_heard = time.monotonic()
            listening = asyncio.create_task(self._listen())
            try:
                while time.monotonic() - self._last_heard < _SILENCE_S and not listening.done():
                    await asyncio.wait([listening], timeout=1)
            finally:
                listening.cancel()

    async def _listen(self) -> None:
        while True:
            try:
                async with self._redis.pubsub(ignore_subscribe_messages=True) as subscription:
                    await subscription.subscribe(self.channel)
                    self._last_heard = time.monotonic()
                    while True:
                        if message := await subscription.get_message(timeout=None):
                            data, self._last_heard = message["data"], time.monotonic()
                            self._wake_waiters(data[:_ID_BYTES].decode(errors="replace"), data[_ID_BYTES:])
            except redis.RedisError as error:
                log.warning("not listening for results", reason=str(error))
                await asyncio.sleep(0.5)

    async def poll(self) -> None:
        """Read the awaited calls' records each second, because a message on the channel may be lost."""
        while True:
            await asyncio.sleep(1)
            with suppress(redis.RedisError):
                call_ids, pipeline = list(self._waiters), self._redis.pipeline(transaction=False)
                for call_id in call_ids:
                    pipeline.hget(keys.call(call_id), "state")
                pipeline.publish(self.channel, b"")
                *states, _ = await pipeline.execute()
                for call_id, state in zip(call_ids, states, strict=True):
                    if state == CallState.DONE.encode():
                        self._wake_waiters(call_id)

    def wake_all(self) -> None:
        """At shutdown, tell everyone who waits how their call stands."""
        for call_id in self._waiters:
            self._wake_waiters(call_id)

    def _wake_waiters(self, call_id: str, encrypted_envelope: bytes = b"") -> None:
        for waiter in self._waiters.get(call_id, ()):
            _wake(waiter, encrypted_envelope)


def _wake(waiter: Waiter, encrypted_envelope: bytes) -> None:
    if not waiter.done():
        waiter.set_result(encrypted_envelope)


def _unfinished(job: Job, record: scripts.Fetched | None = None) -> CallStatus:
    """The status of a call that has not ended. With no record, of one that was just accepted."""
    status: Status
    if record and record.blocked_on_approval:
        status, summary = "awaiting_approval", f"{job.title} waits: one of its steps needs a person's approval."
    elif job.approval and (record is None or record.state == CallState.AWAITING_APPROVAL.encode()):
        status = "awaiting_approval"
        summary = f"The call to {job.title} has not run: it needs a person's approval {job.approval.reason}."
    else:
        status = "running" if record and record.state == CallState.RUNNING.encode() else "queued"
        summary = f"{job.title} is {status}, with no result yet."
    attempts = (record.attempts or 0) if record else 0
    next_steps = [f"Fetch the result with GET /v1/calls/{job.call_id}?wait_s=30."]
    return CallStatus(
        job, to_json(job.envelope(status, summary, attempts=attempts, next_steps=next_steps)), final=False
    )
