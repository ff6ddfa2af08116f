"""Makes a write wait until a replica has it, so that it survives a failover."""

from typing import Any

import redis
import redis.asyncio

from skillcell.core.redis_store.lua import Arguments, NoArguments, Reply, Script
from skillcell.core.settings import ServiceSettings

_WAIT_MS = 2000
# WAIT confirms only its own connection's writes. A script that finds its work done makes none, so this adds one.
_TOUCH: Script[NoArguments, int] = Script("return redis.call('INCR', REPLICATION_BARRIER)", NoArguments, int)


class NotReplicatedError(redis.ConnectionError):
    """The master has the write, but a failover could still lose it."""

    def __init__(self) -> None:
        super().__init__("no replica has confirmed the write")


class Replication:
    """Runs scripts and waits for as many replicas as this installation needs, which may be none."""

    def __init__(self, connection: redis.Redis, settings: ServiceSettings) -> None:
        self._redis, self._configured = connection, settings.redis_replicas
        uses_sentinel = "+sentinel" in settings.redis_url.get_secret_value().partition(":")[0]
        self.needed = int(uses_sentinel) if self._configured is None else self._configured

    def has_enough_replicas(self) -> bool:
        """Unless the settings give a number, one replica is needed from the first time that one is seen."""
        info: Any = self._redis.info("replication")
        online = sum(isinstance(one, dict) and one.get("state") == "online" for one in info.values())
        if self._configured is None and online:
            self.needed = 1
        return online >= self.needed

    def run(self, script: Script[Arguments, Reply], arguments: Arguments) -> Reply:
        if not self.needed:
            return script.run(self._redis, arguments)
        with self._redis.pipeline(transaction=False) as pipeline:
            script.send(pipeline, arguments)
            _TOUCH.send(pipeline, NoArguments())
            pipeline.wait(self.needed, _WAIT_MS)
            reply, _, replicas = pipeline.execute()
        self._check_confirmed(replicas)
        return script.read_reply(reply)

    async def run_async(
        self, connection: redis.asyncio.Redis, script: Script[Arguments, Reply], arguments: Arguments
    ) -> Reply:
        if not self.needed:
            return await script.run_async(connection, arguments)
        pipeline: Any = connection.pipeline(transaction=False)
        async with pipeline:
            await script.send_async(pipeline, arguments)
            await _TOUCH.send_async(pipeline, NoArguments())
            reply, _, replicas = await pipeline.wait(self.needed, _WAIT_MS).execute()
        self._check_confirmed(replicas)
        return script.read_reply(reply)

    def barrier(self) -> None:
        """Return once the replicas have all that was written so far."""
        if self.needed:
            self.run(_TOUCH, NoArguments())

    def _check_confirmed(self, replicas: int) -> None:
        if replicas < self.needed:
            raise NotReplicatedError
