"""The parts of a dispatcher, wired together, and the work that they do in the background."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import redis
import structlog

from skillcell.contract import SkillcellError
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events.stream import EventWriter
from skillcell.core.files.store import Files
from skillcell.core.images.bundles import Bundles
from skillcell.core.images.verifier import ReleaseVerifier
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.queue.canary_counts import CanaryCounts
from skillcell.core.queue.reaper import Reaper
from skillcell.core.queue.records import Records
from skillcell.core.queue.stats import QueueStats
from skillcell.core.queue.submitter import Submitter
from skillcell.core.redis_store import connection
from skillcell.core.redis_store.health import RedisHealth
from skillcell.core.redis_store.replication import Replication
from skillcell.core.registry import login
from skillcell.core.registry.client import Registry
from skillcell.core.registry.tokens import Issuer
from skillcell.core.settings import DispatcherSettings
from skillcell.dispatcher.admin import access
from skillcell.dispatcher.admin.canaries import Canaries
from skillcell.dispatcher.admin.releasing import Releaser
from skillcell.dispatcher.admin.tenants import TenantPurger
from skillcell.dispatcher.admin.writer import LedgerWriter
from skillcell.dispatcher.audit.appender import Appender
from skillcell.dispatcher.audit.log import AuditLog
from skillcell.dispatcher.audit.upkeep import AuditUpkeep
from skillcell.dispatcher.calls.admission import Admission
from skillcell.dispatcher.calls.approvals import Approvals
from skillcell.dispatcher.calls.authorizer import Authorizer
from skillcell.dispatcher.calls.candidates import CandidateRunner
from skillcell.dispatcher.calls.dispatcher import Dispatcher
from skillcell.dispatcher.calls.intake import AnonymousEventLimit, Intake
from skillcell.dispatcher.calls.results import Results
from skillcell.dispatcher.calls.tickets import Validator
from skillcell.dispatcher.monitoring.metrics import Metrics
from skillcell.dispatcher.monitoring.queue_depth import QueueDepthSampler
from skillcell.dispatcher.plans.compiler import PlanCompiler
from skillcell.dispatcher.plans.driver import PlanDriver
from skillcell.dispatcher.plans.planner import Planner
from skillcell.dispatcher.plans.progress import PlanProgress
from skillcell.dispatcher.search.service import SearchService

if TYPE_CHECKING:
    from skillcell.dispatcher.monitoring.spans import Spans

_APPEND_EVERY_S, _REAP_EVERY_S, _SWEEP_EVERY_S = 0.5, 0.25, 30
_CHECK_EVERY_S, _INDEX_EVERY_S, _MEASURE_EVERY_S = 2, 0.2, 5

log = structlog.get_logger()


class Services:
    def __init__(self, settings: DispatcherSettings) -> None:
        self.settings = settings
        self.redis = connection.connect(settings)
        replication = Replication(self.redis, settings)
        self.health = health = RedisHealth(self.redis, replication)
        health.check()
        self.cipher = cipher = Cipher(settings.data_key.get_secret_value())
        self.ledger = Ledger(self.redis, settings, cipher)
        self.writer = LedgerWriter(self.ledger, cipher, settings.root_key.get_secret_value(), replication)
        self.audit = AuditLog(settings)
        self.metrics, self._spans = Metrics(), _spans()
        observers = [one.observe for one in (self.metrics, self._spans) if one]
        self.appender = Appender(self.redis, cipher, self.audit, replication, observers)
        self.events = EventWriter(self.redis, cipher)
        self.queue_stats = QueueStats(self.redis)
        self.queue_depth = QueueDepthSampler(self.queue_stats, self.ledger.catalog, self.audit)
        self.upkeep = AuditUpkeep(self.audit, self.ledger, self.events, settings.checkpoints_url)
        self.files = Files(self.redis, cipher, settings)

        records = Records(self.redis, cipher, replication)
        self.authorizer = Authorizer(self.ledger, health.now)
        self.approvals = Approvals(self.redis, cipher, records, self.ledger.catalog, health)
        self.reaper = Reaper(records)
        self.submitter = Submitter(connection.connect_async(settings), cipher, replication)
        self.results = Results(
            cipher, self.submitter, records, health, self.audit, self.appender, settings.result_retention_s
        )
        self.anonymous_events = AnonymousEventLimit()
        accepted_plans = asyncio.Queue[str]()
        intake = Intake(self.ledger, cipher, self.submitter, self.anonymous_events)
        validator = Validator(settings, self.ledger, self.authorizer, self.files, health.now)
        compiler = PlanCompiler(self.authorizer)
        admission = Admission(self.ledger.catalog, cipher, self.submitter, health, self.results, accepted_plans)
        self.dispatcher = Dispatcher(intake, self.authorizer, validator, compiler, admission)
        self.candidates = CandidateRunner(self.ledger, validator, admission)
        self.planner = Planner(intake, compiler, validator, admission)
        self.progress = PlanProgress(self.redis, cipher)
        self.driver = PlanDriver(
            self.dispatcher, self.results, records, self.progress, self.ledger, accepted_plans, health.now
        )
        self.search = SearchService(self.ledger.catalog, self.events, self.audit, health.now, settings.search_model)

        token_key = settings.registry_token_key.get_secret_value()
        self.issuer = Issuer(token_key, settings.registry_token_certificate, health.now)
        self.registry = Registry(
            settings.registry_url, login.external(settings) or self.issuer, settings.registry_ca_file
        )
        self.verifier = ReleaseVerifier(self.ledger, self.registry)
        self.bundles = Bundles(self.registry)
        self.releasing = Releaser(self.writer, self.registry, self.verifier)
        self.canaries = Canaries(self.writer, CanaryCounts(self.redis))
        self.purging = TenantPurger(self.writer, self.redis, records, self.appender, self.audit, self.files)
        with connection.redis_errors():
            access.bootstrap(self.writer, settings)

    @asynccontextmanager
    async def running(self, _app: object) -> AsyncIterator[None]:
        work = [
            self.submitter.listen(),
            self.submitter.poll(),
            self.driver.start_accepted_plans(),
            self.driver.tick_forever(),
            _repeat(self.health.check, _CHECK_EVERY_S),
            _repeat(self.appender.flush, _APPEND_EVERY_S),
            _repeat(self.queue_depth.sample, _MEASURE_EVERY_S),
            _repeat(self.upkeep.copy_checkpoints, self.settings.upkeep_every_s),
            _repeat(self.upkeep.expire_payloads, self.settings.upkeep_every_s),
            _repeat(self.search.keep_up, _INDEX_EVERY_S, self.search.has_work),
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
    from skillcell.dispatcher.monitoring.spans import Spans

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
