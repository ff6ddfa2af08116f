"""The parts of a dispatcher, wired together, and the work that they do in the background."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import redis
import structlog

from skillcell.admin import access
from skillcell.admin.acts import Acts
from skillcell.admin.canaries import Canaries
from skillcell.admin.releasing import Releasing
from skillcell.admin.tenants import Purging
from skillcell.audit.log import AuditLog
from skillcell.audit.sealer import Sealer
from skillcell.audit.upkeep import Upkeep
from skillcell.calls.desk import Desk
from skillcell.calls.evidence import Evidence
from skillcell.calls.reaper import Reaper
from skillcell.calls.records import Records
from skillcell.catalog.bundles import Bundles
from skillcell.catalog.ledger import Ledger
from skillcell.catalog.verifier import Verifier
from skillcell.contract import SkillcellError
from skillcell.dispatch.admission import Admission
from skillcell.dispatch.approvals import Approvals
from skillcell.dispatch.dispatcher import Dispatcher
from skillcell.dispatch.finder import Finder
from skillcell.dispatch.gate import Caller, Gate
from skillcell.dispatch.results import Results
from skillcell.dispatch.tickets import Tickets
from skillcell.files.store import Files
from skillcell.plans.driver import Driver
from skillcell.plans.planner import Planner
from skillcell.plans.progress import Progress
from skillcell.registry import login
from skillcell.registry.client import Registry
from skillcell.registry.tokens import Issuer
from skillcell.server.metrics import Metrics
from skillcell.settings import DispatcherSettings
from skillcell.signing.box import Box
from skillcell.store import connection, events
from skillcell.store.health import Health
from skillcell.store.replication import Replication

if TYPE_CHECKING:
    from skillcell.server.spans import Spans

_SEAL_EVERY_S, _REAP_EVERY_S, _SWEEP_EVERY_S = 0.5, 0.25, 30
_CHECK_EVERY_S, _INDEX_EVERY_S, _MEASURE_EVERY_S = 2, 0.2, 5

log = structlog.get_logger()


class Parts:
    def __init__(self, settings: DispatcherSettings) -> None:
        self.settings = settings
        self.redis = connection.connect(settings)
        replication = Replication(self.redis, settings)
        self.health = health = Health(self.redis, replication)
        health.check()
        self.box = box = Box(settings.data_key.get_secret_value())
        self.ledger = Ledger(self.redis, settings, box)
        self.acts = Acts(self.ledger, box, settings.root_key.get_secret_value(), replication)
        self.audit = AuditLog(settings)
        self.metrics, self._spans = Metrics(), _spans()
        observers = [one.observe for one in (self.metrics, self._spans) if one]
        self.sealer = Sealer(self.redis, box, self.audit, replication, observers)
        self.upkeep = Upkeep(self.audit, self.ledger, self.redis, box, settings.checkpoints_url)
        self.files = Files(self.redis, box, settings)

        records, gate = Records(self.redis, box, replication), Gate(self.ledger, health.now)
        self.approvals = Approvals(self.redis, box, records, self.ledger.catalog, health)
        self.reaper = Reaper(records)
        self.desk = Desk(connection.connect_async(settings), box, replication)
        self.results = Results(box, self.desk, records, health, self.audit, self.sealer, settings.result_retention_s)
        tickets = Tickets(settings, self.ledger, gate, self.files, health.now)
        admission = Admission(box, self.desk, health, self.results)
        self.dispatcher = Dispatcher(box, self.ledger, gate, tickets, admission, self.desk)
        self.finder = Finder(self.ledger.catalog, self.redis, box, self.audit, health.now, settings.search_model)
        self.planner, self.progress = Planner(self.dispatcher, tickets), Progress(self.redis, box)
        self.driver = Driver(self.dispatcher, self.results, records, self.progress, self.ledger, health.now)
        self.dispatcher.compose, admission.on_plan = self.planner.compose, self.driver.start

        token_key = settings.registry_token_key.get_secret_value()
        self.issuer = Issuer(token_key, settings.registry_token_certificate, health.now)
        self.registry = Registry(
            settings.registry_url, login.external(settings) or self.issuer, settings.registry_ca_file
        )
        self.verifier = Verifier(self.ledger, self.registry)
        self.bundles = Bundles(self.registry)
        self.releasing = Releasing(self.acts, self.registry, self.verifier)
        self.canaries = Canaries(self.acts, Evidence(self.redis))
        self.purging = Purging(self.acts, self.redis, records, self.sealer, self.audit, self.files)
        with connection.redis_errors():
            access.found(self.acts, settings)

    def record(self, caller: Caller, type: str, **facts: object) -> None:
        """Audits something that an agent does beside a call."""
        event = events.seal(self.box, caller.tenant, type, b"", actor=caller.actor, agent=caller.agent, **facts)
        events.record(self.redis, event)

    @asynccontextmanager
    async def running(self, _app: object) -> AsyncIterator[None]:
        work = [
            self.desk.listen(),
            self.desk.poll(),
            self.driver.tick_forever(),
            _repeat(self.health.check, _CHECK_EVERY_S),
            _repeat(self.sealer.seal, _SEAL_EVERY_S),
            _repeat(self.upkeep.measure_queues, _MEASURE_EVERY_S),
            _repeat(self.upkeep.copy_checkpoints, self.settings.upkeep_every_s),
            _repeat(self.upkeep.expire_payloads, self.settings.upkeep_every_s),
            _repeat(self.finder.keep_up, _INDEX_EVERY_S, self.finder.has_work),
            _repeat(self.reaper.tick, _REAP_EVERY_S),
            _repeat(self.canaries.tick, _REAP_EVERY_S, lambda: any(self.ledger.catalog.canaries.values())),
            _repeat(self.files.sweep, min(_SWEEP_EVERY_S, self.settings.file_retention_s)),
        ]
        tasks = [asyncio.create_task(one) for one in work]
        yield
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await self.driver.hand_over()
        if self._spans:
            await asyncio.to_thread(self._spans.close)


def _spans() -> "Spans | None":
    if not any(os.environ.get(f"OTEL_EXPORTER_OTLP_{part}ENDPOINT") for part in ("", "TRACES_")):
        return None
    from skillcell.server.spans import Spans

    return Spans()


async def _repeat(work: Callable[[], None], seconds: float, needed: Callable[[], bool] = lambda: True) -> None:
    """Asking whether it is `needed` is much cheaper than waking a thread."""
    while True:
        try:
            if needed():
                await asyncio.to_thread(work)
        except (redis.RedisError, SkillcellError) as error:
            log.warning("background work put off", work=work.__qualname__, reason=str(error))
        except Exception:
            log.exception("background work failed", work=work.__qualname__)
        await asyncio.sleep(seconds)
