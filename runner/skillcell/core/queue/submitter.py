"""Call records from the dispatcher's side: admits a call, and waits for its envelope."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis.asyncio
import structlog
from pydantic_core import to_json

from skillcell.contract import Envelope, Status
from skillcell.contract.names import new_id
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.queue import scripts
from skillcell.core.queue.job import Job
from skillcell.core.redis_store.replication import Replication

_ID_BYTES = 32
_CONNECTIONS = 32
_SILENCE_S = 5

log = structlog.get_logger()

# Resolves to the encrypted envelope, or to nothing if the record must be read.
Waiter = asyncio.Future[bytes]


class Submitter:
    def __init__(self, connection: redis.asyncio.Redis, cipher: Cipher, replication: Replication) -> None:
        self._redis, self._cipher, self._replication = connection, cipher, replication
        self._scripts = {name: connection.register_script(scripts.source(name)) for name in ("admit", "note", "fetch")}
        self._channel = f"sc:done:{new_id()}"
        self._heard = 0.0
        self._waiters: dict[str, list[Waiter]] = {}
        # A thousand callers at once share a few connections.
        self._turns = asyncio.Semaphore(_CONNECTIONS)

    async def _run(self, name: str, *args: Any) -> Any:
        async with self._turns:
            return await self._scripts[name](args=args)

    async def admit(
        self, cursor: int, job: Job, input: bytes, event: bytes, terms: dict[str, Any], hit: Envelope | None
    ) -> list[Any]:
        """The script's verdict, and what goes with it. A hit in the cache is accepted and ended in one write."""
        cipher, ended = self._cipher, (b"", b"")
        if hit:
            body = to_json(hit)
            ended = job.encrypt_envelope(cipher, body), job.last_event(cipher, hit, body, job.accepted_ms)
        encrypted = job.encrypt(cipher), job.encrypt_input(cipher, input)
        args = (cursor, job.call_id, *encrypted, event, self._channel, *ended, to_json(terms))
        async with self._turns:
            return list(await self._replication.run_async(self._scripts["admit"], args))

    async def may_hold(self, call_id: str) -> bool:
        """False only if Redis says that it has no such call."""
        with suppress(redis.RedisError):
            async with self._turns:
                return bool(await self._redis.exists(scripts.record_key(call_id)))
        return True

    async def cached(self, key: str) -> Any:
        async with self._turns:
            return await self._redis.get(key)

    async def note(self, cursor: int, event: bytes) -> bool:
        """Audits a decision that queues nothing, on the same condition."""
        return bool(await self._run("note", cursor, event))

    @contextmanager
    def waiter(self, call_id: str) -> Iterator[Waiter]:
        """Enter before the write or read that could be answered."""
        waiter: Waiter = asyncio.get_running_loop().create_future()
        self._waiters.setdefault(call_id, []).append(waiter)
        try:
            yield waiter
        finally:
            self._waiters[call_id].remove(waiter)
            if not self._waiters[call_id]:
                del self._waiters[call_id]

    async def fetch(self, call_id: str, watch: bool = False) -> tuple[Job, bytes, bool] | None:
        """A call's job, its envelope as it stands, and whether that is final."""
        state, encrypted_job, envelope, attempts = await self._run("fetch", call_id, self._channel if watch else "")
        try:
            job = Job.decrypt(self._cipher, call_id, encrypted_job)
            if state == b"done":
                return job, self._cipher.decrypt(envelope, f"envelope {call_id}"), True
        except ForgedError:
            return None
        return job, pending(job, state, int(attempts or 0)), False

    async def wait(self, job: Job, waiter: Waiter, seconds: float) -> tuple[bytes, bool]:
        """The envelope within `seconds`, and whether it is final."""
        if seconds <= 0:
            return pending(job), False
        timer = asyncio.get_running_loop().call_later(seconds, _wake, waiter, b"")
        try:
            encrypted = await waiter
        finally:
            timer.cancel()
        with suppress(ForgedError):
            return self._cipher.decrypt(encrypted, f"envelope {job.call_id}"), True
        with suppress(redis.RedisError):
            if found := await self.fetch(job.call_id):
                return found[1:]
        return pending(job), False

    async def listen(self) -> None:
        """A subscriber only listens, so it would never notice a server that is gone. `poll` keeps it talking."""
        while True:
            self._heard = time.monotonic()
            listening = asyncio.create_task(self._listen())
            try:
                while time.monotonic() - self._heard < _SILENCE_S and not listening.done():
                    await asyncio.wait([listening], timeout=1)
            finally:
                listening.cancel()

    async def _listen(self) -> None:
        while True:
            try:
                async with self._redis.pubsub(ignore_subscribe_messages=True) as subscription:
                    await subscription.subscribe(self._channel)
                    self._heard = time.monotonic()
                    while True:
                        if message := await subscription.get_message(timeout=None):
                            data, self._heard = message["data"], time.monotonic()
                            for waiter in self._waiters.get(data[:_ID_BYTES].decode(errors="replace"), ()):
                                _wake(waiter, data[_ID_BYTES:])
            except redis.RedisError as error:
                log.warning("not listening for results", reason=str(error))
                await asyncio.sleep(0.5)

    async def poll(self) -> None:
        """A message is only a hint, and may be lost. The records are read as well."""
        while True:
            await asyncio.sleep(1)
            with suppress(redis.RedisError):
                call_ids, pipeline = list(self._waiters), self._redis.pipeline(transaction=False)
                for call_id in call_ids:
                    pipeline.hget(scripts.record_key(call_id), "state")
                pipeline.publish(self._channel, b"")
                for call_id, state in zip(call_ids, await pipeline.execute(), strict=False):
                    for waiter in self._waiters.get(call_id, ()) if state == b"done" else ():
                        _wake(waiter, b"")

    def wake_all(self) -> None:
        """At shutdown, everyone who waits is told how their call stands."""
        for waiters in self._waiters.values():
            for waiter in waiters:
                _wake(waiter, b"")


def _wake(waiter: Waiter, encrypted: bytes) -> None:
    if not waiter.done():
        waiter.set_result(encrypted)


def pending(job: Job, state: bytes | None = None, attempts: int = 0) -> bytes:
    """With no state, the envelope of a call that was just accepted."""
    status: Status = "running" if state == b"running" else "queued"
    summary = f"{job.skill} is {status}, with no result yet."
    if job.approval and state in (None, b"approval"):
        status = "awaiting_approval"
        summary = f"The call to {job.skill} has not run: it needs a person's approval {job.approval.reason}."
    elif state == b"held":
        status, summary = "awaiting_approval", f"{job.skill} waits: one of its steps needs a person's approval."
    next_steps = [f"Fetch the result with GET /v1/calls/{job.call_id}?wait_s=30."]
    return to_json(job.envelope(status, summary, attempts=attempts, next_steps=next_steps))
