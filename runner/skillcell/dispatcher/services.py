"""Constructs the services of a dispatcher, and lists the work that they do in the background."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

import redis

from skillcell import limits
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events.stream import EventWriter
from skillcell.core.files.large_values import LargeValues
from skillcell.core.files.store import Files, open_object_store
from skillcell.core.images.bundles import Bundles
from skillcell.core.images.verifier import ReleaseVerifier
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.queue.canary_counts import CanaryCounts
from skillcell.core.queue.job import Job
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
from skillcell.dispatcher import background
from skillcell.dispatcher.admin.canaries import Canaries
from skillcell.dispatcher.admin.erasing import PayloadEraser
from skillcell.dispatcher.admin.limited_writer import LimitedWriter
from skillcell.dispatcher.admin.policy_preview import PolicyPreview
from skillcell.dispatcher.admin.registry_tokens import RegistryTokenService
from skillcell.dispatcher.admin.releasing import Releaser
from skillcell.dispatcher.admin.secrets import SecretStore
from skillcell.dispatcher.admin.tenants import TenantPurger
from skillcell.dispatcher.audit.appender import Appender
from skillcell.dispatcher.audit.log import AuditLog
from skillcell.dispatcher.audit.reader import AuditReader
from skillcell.dispatcher.audit.receipts import CallHistory
from skillcell.dispatcher.audit.review import SecurityReviewer
from skillcell.dispatcher.audit.upkeep import AuditUpkeep
from skillcell.dispatcher.audit.usage import UsageReporter
from skillcell.dispatcher.background import repeat
from skillcell.dispatcher.calls.admission import Admission
from skillcell.dispatcher.calls.approvals import Approvals
from skillcell.dispatcher.calls.authorizer import Authorizer
from skillcell.dispatcher.calls.candidates import CandidateRunner
from skillcell.dispatcher.calls.checker import CallChecker
from skillcell.dispatcher.calls.dispatcher import Dispatcher
from skillcell.dispatcher.calls.intake import Intake
from skillcell.dispatcher.calls.results import Results
from skillcell.dispatcher.calls.skill_reader import SkillReader
from skillcell.dispatcher.calls.tickets import Validator
from skillcell.dispatcher.monitoring.gauges import Gauges
from skillcell.dispatcher.monitoring.metrics import Metrics
from skillcell.dispatcher.monitoring.queue_depth import QueueDepthSampler
from skillcell.dispatcher.monitoring.readiness import Readiness
from skillcell.dispatcher.plans.compiler import PlanCompiler
from skillcell.dispatcher.plans.driver import PlanDriver
from skillcell.dispatcher.plans.planner import Planner
from skillcell.dispatcher.plans.progress import PlanProgress
from skillcell.dispatcher.plans.running import StepServices
from skillcell.dispatcher.plans.shares import PlanShares
from skillcell.dispatcher.plans.step_results import StepResults
from skillcell.dispatcher.plans.views import PlanViews
from skillcell.dispatcher.search.history import SearchHistory
from skillcell.dispatcher.search.service import SearchService
from skillcell.dispatcher.traffic.event_budget import BudgetedEvents
from skillcell.dispatcher.traffic.exchange import Traffic
from skillcell.dispatcher.traffic.refusals import RefusalCounts
from skillcell.dispatcher.work.own_thread import LedgerSync
from skillcell.dispatcher.work.processes import HelperProcesses
from skillcell.dispatcher.work.threads import FairThreads

if TYPE_CHECKING:
    from skillcell.dispatcher.monitoring.spans import Spans


class Services:
    """One instance of each service. Only `main.py` and `http/app.py` see this class.

    Everything else is given just the services that it uses. A route can ask for any of the attributes by its class, so
    no two of them have the same class.
    """

    def __init__(self, settings: DispatcherSettings, connections: int = limits.CONNECTIONS) -> None:
        self.settings = settings
        self.threads = FairThreads()
        self.helpers = HelperProcesses()

        # Redis, and the ledger and the files that are kept there.
        self.redis = connection.connect(settings)
        replication = Replication(self.redis, settings)
        self.health = RedisHealth(self.redis, replication)
        # This fails early if Redis is unfit, and sets the clock that the other services read.
        self.health.check()
        now = self.health.now
        self.cipher = cipher = Cipher(settings.data_key.get_secret_value())
        self.ledger = Ledger(self.redis, settings, cipher)
        self.ledger_sync = LedgerSync(self.ledger)
        catalog = self.ledger.catalog
        self.events = EventWriter(self.redis, cipher)
        self.queue_stats = QueueStats(self.redis)
        self.files = Files(self.redis, cipher, settings)
        self.large_values = values = LargeValues(self.redis, cipher, open_object_store(settings))

        # The audit log, and what is counted from it.
        self.audit = AuditLog(settings)
        self.metrics = Metrics()
        self._spans = _spans()
        observers = [self.metrics.observe]
        if self._spans:
            observers.append(self._spans.observe)
        self.appender = Appender(self.redis, cipher, self.audit, replication, values, observers)
        self.upkeep = AuditUpkeep(self.audit, self.ledger, self.events, settings.checkpoints_url)
        self.queue_depth = QueueDepthSampler(self.queue_stats, catalog, self.audit)
        self.audit_reader = AuditReader(self.audit, self.appender)
        self.call_history = CallHistory(self.audit, self.appender, cipher)
        self.usage = UsageReporter(self.audit, self.appender, catalog, self.queue_stats)
        self.security_reviewer = SecurityReviewer(self.audit, self.usage, catalog, now)

        # What requests share, and how that is shown.
        self.traffic = Traffic(catalog, self.threads, connections)
        self.refusals = RefusalCounts(self.events)
        self.budgeted_events = BudgetedEvents(self.redis, cipher, catalog, self.audit.free_bytes)
        self.readiness = Readiness(self.health, self.ledger, self.queue_stats)
        self.gauges = Gauges(self.queue_stats, self.health, self.traffic)

        # Calls and plans.
        records = Records(self.redis, cipher, replication, values)
        authorizer = Authorizer(self.ledger, self.threads, now)
        self.approvals = Approvals(self.redis, cipher, records, catalog, now)
        self.reaper = Reaper(records)
        self.submitter = Submitter(
            connection.connect_async(settings), cipher, replication, values, self.traffic.load_result
        )
        self.results = Results(
            cipher, self.submitter, records, self.health, self.audit, self.appender, self.threads, settings
        )
        accepted_plans = asyncio.Queue[Job]()
        checker = CallChecker(self.threads, self.helpers)
        validator = Validator(settings, self.ledger, authorizer, checker, self.threads, self.files, now)
        self.intake = intake = Intake(self.ledger, self.ledger_sync, cipher, self.submitter, self.refusals)
        compiler = PlanCompiler(authorizer, checker, self.threads)
        admission = Admission(
            catalog,
            cipher,
            self.submitter,
            self.health,
            self.results,
            values,
            self.audit.free_bytes,
            accepted_plans,
            self.threads,
            self.budgeted_events,
        )
        self.dispatcher = Dispatcher(intake, checker, authorizer, validator, compiler, admission, self.threads)
        self.candidates = CandidateRunner(self.ledger, self.ledger_sync, validator, admission)
        progress, step_results = PlanProgress(self.redis, cipher, records), StepResults(self.results)
        plan_shares = PlanShares(self.threads)
        self.plan_views = PlanViews(progress, step_results, plan_shares)
        self.planner = Planner(intake, compiler, validator, admission, self.plan_views, self.threads)
        step_services = StepServices(self.dispatcher, self.results, step_results, plan_shares)
        self.driver = PlanDriver(step_services, records, progress, self.ledger, self.ledger_sync, accepted_plans, now)

        # Search.
        self.search = SearchService(catalog, self.budgeted_events, self.audit, now, settings.search_model)
        self.search_history = SearchHistory(self.audit, self.appender, cipher, catalog)

        # Images.
        issuer = Issuer(settings.registry_token_key.get_secret_value(), settings.registry_token_certificate, now)
        registry = Registry(settings.registry_url, login.external(settings) or issuer, settings.registry_ca_file)
        verifier = ReleaseVerifier(self.ledger, registry)
        self.registry_tokens = RegistryTokenService(settings, issuer, self.budgeted_events)
        self.skill_reader = SkillReader(authorizer, verifier, Bundles(registry), self.budgeted_events)

        # What admins do.
        self.writer = LimitedWriter(
            self.ledger, cipher, settings.root_key.get_secret_value(), replication, self.helpers
        )
        self.secrets = SecretStore(self.writer, cipher)
        self.policy_preview = PolicyPreview(catalog, authorizer, checker, now)
        self.releaser = Releaser(self.writer, registry, verifier, self.helpers)
        self.canaries = Canaries(self.writer, CanaryCounts(self.redis))
        self.eraser = PayloadEraser(self.audit, self.appender, self.events, self.redis, values)
        self.purger = TenantPurger(self.writer, self.redis, records, self.appender, self.audit, self.files, values)

    def _background_work(self) -> list[background.Work]:
        settings = self.settings
        return [
            self.submitter.listen(),
            self.submitter.poll(),
            self.driver.start_accepted_plans(),
            self.driver.take_up_forever(),
            self.driver.tick_forever(),
            repeat(self.health.check, every_s=2),
            repeat(self.appender.flush, every_s=0.5),
            repeat(self.refusals.flush, every_s=limits.REFUSAL_COUNTS_EVERY_S, needed=self.refusals.has_counts),
            repeat(self.queue_depth.sample, every_s=5),
            repeat(self.upkeep.copy_checkpoints, every_s=settings.upkeep_every_s),
            repeat(self.upkeep.expire_payloads, every_s=settings.upkeep_every_s),
            repeat(self.search.keep_up, every_s=0.2, needed=self.search.has_work),
            repeat(self.reaper.tick, every_s=0.25),
            repeat(self.canaries.tick, every_s=0.25, needed=self.canaries.has_work),
            repeat(self.files.sweep, every_s=min(30, settings.file_retention_s)),
            repeat(self.large_values.sweep, every_s=30),
            repeat(self.large_values.announce_as_dispatcher, every_s=limits.STORE_ANNOUNCEMENT_EVERY_S),
        ]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Does the background work until the block ends, and then leaves the open plans to other dispatchers."""
        async with self.helpers.running(), background.running(self._background_work()):
            yield
        await self.driver.hand_over()
        with suppress(redis.RedisError):
            self.refusals.flush()
        if self._spans:
            await asyncio.to_thread(self._spans.close)


def _spans() -> "Spans | None":
    """OpenTelemetry is imported only if an exporter is configured."""
    if not (os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        return None
    from skillcell.dispatcher.monitoring.spans import Spans

    return Spans()
