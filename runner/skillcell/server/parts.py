"""The parts of a dispatcher, wired together, and the work that they do in the background."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import redis
import structlog

from skillcell.audit.log import AuditLog
from skillcell.audit.sealer import Sealer
from skillcell.calls.desk import Desk
from skillcell.calls.reaper import Reaper
from skillcell.calls.records import Records
from skillcell.catalog.bundles import Bundles
from skillcell.catalog.ledger import Ledger
from skillcell.catalog.verifier import Verifier
from skillcell.dispatch import access
from skillcell.dispatch.acts import Acts
from skillcell.dispatch.dispatcher import Dispatcher
from skillcell.dispatch.gate import Caller
from skillcell.dispatch.releasing import Releasing
from skillcell.files.store import Files
from skillcell.registry.client import Registry
from skillcell.registry.tokens import Issuer
from skillcell.settings import DispatcherSettings
from skillcell.signing.box import Box
from skillcell.store import connection, events

_SEAL_EVERY_S, _REAP_EVERY_S, _SWEEP_EVERY_S = 0.5, 1, 30

log = structlog.get_logger()


class Parts:
    def __init__(self, settings: DispatcherSettings) -> None:
        self.settings = settings
        self.redis = connection.connect(settings)
        connection.check_durable(self.redis)
        self.box = Box(settings.data_key.get_secret_value())
        self.ledger = Ledger(self.redis, settings, self.box)
        self.acts = Acts(self.ledger, self.box, settings.root_key.get_secret_value())
        self.desk = Desk(connection.connect_async(settings), self.box)
        self.files = Files(self.redis, self.box, settings)
        self.dispatcher = Dispatcher(settings, self.box, self.ledger, self.desk, self.files)
        self.issuer = Issuer(settings.registry_token_key.get_secret_value(), settings.registry_token_certificate)
        self.registry = Registry(settings.registry_url, self.issuer)
        self.verifier = Verifier(self.ledger, self.registry)
        self.bundles = Bundles(self.registry)
        self.releasing = Releasing(self.acts, self.registry, self.verifier)
        self.audit = AuditLog(settings)
        self.sealer = Sealer(self.redis, self.box, self.audit)
        self.reaper = Reaper(Records(self.redis, self.box))
        with connection.redis_errors():
            access.found(self.acts, settings)

    def record(self, caller: Caller, type: str, **facts: object) -> None:
        """Audits something that an agent does beside a call."""
        event = events.seal(self.box, caller.tenant, type, b"", actor=caller.actor, agent=caller.agent, **facts)
        events.record(self.redis, event)

    @asynccontextmanager
    async def running(self, _app: object) -> AsyncIterator[None]:
        await self.desk.set_clock()
        work = [
            self.desk.listen(),
            self.desk.poll(),
            _repeat(self.sealer.seal, _SEAL_EVERY_S),
            _repeat(self.reaper.tick, _REAP_EVERY_S),
            _repeat(self.files.sweep, min(_SWEEP_EVERY_S, self.settings.file_retention_s)),
        ]
        tasks = [asyncio.create_task(one) for one in work]
        yield
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def _repeat(work: Callable[[], None], seconds: float) -> None:
    while True:
        try:
            await asyncio.to_thread(work)
        except redis.RedisError as error:
            log.warning("Redis is not available", work=work.__qualname__, reason=str(error))
        except Exception:
            log.exception("background work failed", work=work.__qualname__)
        await asyncio.sleep(seconds)
