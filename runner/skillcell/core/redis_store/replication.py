"""Writes that must survive a failover wait until a replica has them."""

from collections.abc import Sequence
from typing import Any

import redis
from redis.commands.core import AsyncScript, Script

from skillcell.core.settings import ServiceSettings

_WAIT_MS = 2000
_TOUCH = "#!lua flags=allow-oom\nreturn redis.call('INCR', 'sc:barrier')"


class NotReplicatedError(redis.ConnectionError):
    def __init__(self) -> None:
        super().__init__("no replica has confirmed the write")


class Replication:
    def __init__(self, connection: redis.Redis, settings: ServiceSettings) -> None:
        self._redis, self._stated = connection, settings.redis_replicas
        sentinel = "+sentinel" in settings.redis_url.get_secret_value().partition(":")[0]
        self.needed = int(sentinel) if self._stated is None else self._stated
        self._touch = connection.register_script(_TOUCH)

    def observe(self) -> bool:
        """Whether enough replicas are connected. Once one has been seen, one is needed, unless the settings say."""
        info: Any = self._redis.info("replication")
        online = sum(isinstance(one, dict) and one.get("state") == "online" for one in info.values())
        if self._stated is None and online:
            self.needed = 1
        return online >= self.needed

    def run(self, script: Script, args: Sequence[Any]) -> Any:
        if not self.needed:
            return script(args=args)
        # WAIT speaks of its own connection's writes. A script that finds its work done makes none, so one is added.
        with self._redis.pipeline(transaction=False) as pipeline:
            script(args=args, client=pipeline)
            self._touch(client=pipeline)
            pipeline.wait(self.needed, _WAIT_MS)
            return self._confirmed(*pipeline.execute())

    async def run_async(self, script: AsyncScript, args: Sequence[Any]) -> Any:
        if not self.needed:
            return await script(args=args)
        pipeline: Any = script.registered_client.pipeline(transaction=False)
        async with pipeline:
            await script(args=args, client=pipeline)
            await script.registered_client.register_script(_TOUCH)(client=pipeline)
            return self._confirmed(*await pipeline.wait(self.needed, _WAIT_MS).execute())

    def barrier(self) -> None:
        """Returns once a replica has all that was written so far."""
        if self.needed:
            self.run(self._touch, ())

    def _confirmed(self, result: Any, _touched: int, replicas: int) -> Any:
        if replicas < self.needed:
            raise NotReplicatedError
        return result
