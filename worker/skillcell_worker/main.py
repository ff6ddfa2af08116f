"""`skillcell-worker STATE_FOLDER`: builds the worker's parts, and runs its slots and its background tasks."""

import gc
import signal
import threading
from collections.abc import Callable

import redis
import structlog

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.entrypoint import run_service
from skillcell.core.files.large_values import LargeValues
from skillcell.core.files.store import Files, open_object_store
from skillcell.core.images.bundles import Bundles
from skillcell.core.images.verifier import ReleaseVerifier
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.queue.capacity import Capacity, CapacityAnnouncer
from skillcell.core.queue.records import Records
from skillcell.core.redis_store import connection
from skillcell.core.redis_store.health import RedisHealth
from skillcell.core.redis_store.replication import Replication
from skillcell.core.settings import WorkerSettings
from skillcell_worker.active_calls import ActiveCalls
from skillcell_worker.cells.backend import CellBackend
from skillcell_worker.cells.docker.backend import DockerBackend
from skillcell_worker.cells.launcher import CellLauncher
from skillcell_worker.cells.pool import CellPool
from skillcell_worker.consume import REGISTRATION_INTERVAL_S, Slot
from skillcell_worker.egress.certificates import CertificateAuthority
from skillcell_worker.entitlements import EntitlementResolver
from skillcell_worker.execute import Executor
from skillcell_worker.images import ImageSource
from skillcell_worker.invoke import Invoker
from skillcell_worker.job_checks import JobChecker

log = structlog.get_logger()


class Worker:
    """One worker process. Each of its slots is a thread that runs one call at a time."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        images = ImageSource(settings)
        self._backend: CellBackend = DockerBackend(settings, images)

        self._redis = connection.connect(settings)
        replication = Replication(self._redis, settings)
        self._redis_health = RedisHealth(self._redis, replication)
        self._redis_health.check()
        cipher = Cipher(settings.data_key.get_secret_value())
        self._ledger = Ledger(self._redis, settings, cipher)
        with connection.redis_errors():
            self._ledger.sync()

        verified = ReleaseVerifier(self._ledger, images.registry).verified
        authority = CertificateAuthority(settings.egress_ca_file)
        entitlements = EntitlementResolver(self._ledger, cipher, verified, authority.bundle)
        self._checker = JobChecker(self._ledger, verified, self._redis_health.now, settings.restored_ms)
        self._launcher = CellLauncher(self._backend, lambda release: entitlements.resolve(release).cell_config)
        values = LargeValues(self._redis, cipher, open_object_store(settings))
        self._capacity = Capacity(slots=settings.slots, memory_mb=settings.pool_memory_mb or self._backend.capacity_mb)
        self._announcer = CapacityAnnouncer(self._redis)
        self._pool = CellPool(settings, self._capacity.memory_mb, self._launcher.launch)
        self._active_calls = ActiveCalls(Records(self._redis, cipher, replication, values))
        self._executor = Executor(
            records=Records(self._redis, cipher, replication, values, retry_for_s=limits.OUTAGE_S),
            active_calls=self._active_calls,
            checker=self._checker,
            entitlements=entitlements,
            bundles=Bundles(images.registry),
            pool=self._pool,
            invoker=Invoker(self._redis, cipher, Files(self._redis, cipher, settings), authority),
        )

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT, and then finish the calls that are running."""
        stopping, stopped = threading.Event(), threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stopping.set())
        slots = [
            Slot(self._redis, self._executor.execute, self._launcher.healthy, stopping)
            for _ in range(self._settings.slots)
        ]

        def renew_registrations() -> None:
            for slot in slots:
                slot.renew_registration()

        # Each task has a thread of its own, so that a slow one cannot delay the renewal of leases.
        intervals_s: dict[Callable[[], None], float] = {
            self._active_calls.renew_leases: 0.25,
            self._launcher.check_recovery: 0.25,
            self._follow_ledger: 1,
            self._announce: 5,
            self._redis_health.check: 5,
            renew_registrations: REGISTRATION_INTERVAL_S,
            self._sweep: min(10, self._settings.image_idle_s),
        }
        for task, interval_s in intervals_s.items():
            threading.Thread(target=_repeat, args=(task, interval_s, stopped), daemon=True).start()
        threads = [threading.Thread(target=slot.serve) for slot in slots]
        # What exists by now lives as long as the process, so the collector need not scan it again.
        gc.freeze()
        for thread in threads:
            thread.start()
        log.info("worker serving", slots=len(slots))
        for thread in threads:
            thread.join()
        stopped.set()
        self._pool.close()

    def _announce(self) -> None:
        self._announcer.announce(self._capacity)

    def _follow_ledger(self) -> None:
        """Drop the cells that are no longer needed, and stop the calls whose key or release has been revoked."""
        self._pool.expire(self._is_withdrawn)
        self._ledger.sync()
        for call in self._active_calls.all():
            try:
                self._checker.authorized_release(call.lease.job)
            except SkillcellError as error:
                if error.error.code == "untrusted_image":
                    self._active_calls.stop(call, error)

    def _is_withdrawn(self, release: VerifiedRelease) -> bool:
        if release.manifest.candidate:
            return False
        known = self._ledger.catalog.release(release.ref.tenant, release.ref.name, release.ref.version)
        return known is None or known.stage in ("disabled", "revoked")

    def _sweep(self) -> None:
        self._backend.sweep(self._pool.container_ids())


def _repeat(task: Callable[[], None], interval_s: float, stopped: threading.Event) -> None:
    while not stopped.is_set():
        try:
            task()
        except (redis.RedisError, SkillcellError) as error:
            log.warning("background work put off", work=task.__qualname__, reason=str(error))
        except Exception:
            log.exception("background work failed", work=task.__qualname__)
        stopped.wait(interval_s)


def main() -> None:
    run_service(lambda state: Worker(WorkerSettings.load(state)).run())


if __name__ == "__main__":
    main()
