"""`skillcell-worker STATE_FOLDER`: builds the worker's parts, and runs its slots and its background tasks."""

import gc
import resource
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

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
from skillcell_worker.active_calls import ActiveCall, ActiveCalls
from skillcell_worker.capacity import WorkerCapacity, default_slots
from skillcell_worker.cells.backend import CellBackend
from skillcell_worker.cells.cpu import CpuBalancer
from skillcell_worker.cells.docker.backend import DockerBackend
from skillcell_worker.cells.launcher import CellLauncher
from skillcell_worker.cells.pool import CellPool
from skillcell_worker.consume import REGISTRATION_INTERVAL_S, RqConsumer
from skillcell_worker.egress.certificates import CertificateAuthority
from skillcell_worker.entitlements import EntitlementResolver
from skillcell_worker.execute import Executor
from skillcell_worker.images import ImageSource
from skillcell_worker.invoke import Invoker
from skillcell_worker.job_checks import JobChecker
from skillcell_worker.sharing import SharedLimit
from skillcell_worker.slots import Slots

# A proxied connection has both ends of a socket pair, and a socket to its host. Half of all descriptors may be those.
_DESCRIPTORS_FOR_ONE_CONNECTION = 2 * 3

log = structlog.get_logger()


class Worker:
    """One worker process. Each call that it runs takes one of its slots, and a thread."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        connections = min(limits.EGRESS_CONNECTIONS, _raise_descriptor_limit() // _DESCRIPTORS_FOR_ONE_CONNECTION)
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
        self._values = values = LargeValues(self._redis, cipher, open_object_store(settings))
        memory_mb = settings.pool_memory_mb or self._backend.capacity_mb
        total = Capacity(slots=settings.slots or default_slots(memory_mb), memory_mb=memory_mb)
        self._capacity = WorkerCapacity(total, CapacityAnnouncer(self._redis))
        self._pool = CellPool(settings, memory_mb, self._backend.cores, self._launcher)
        self._active_calls = ActiveCalls(Records(self._redis, cipher, replication, values))
        self._executor = Executor(
            records=Records(self._redis, cipher, replication, values, retry_for_s=limits.OUTAGE_S),
            active_calls=self._active_calls,
            checker=self._checker,
            entitlements=entitlements,
            bundles=Bundles(images.registry),
            pool=self._pool,
            invoker=Invoker(
                self._redis, cipher, Files(self._redis, cipher, settings), authority, SharedLimit(connections)
            ),
            capacity=self._capacity,
            extra_buffers=SharedLimit(max(int(memory_mb * limits.EXTRA_BUFFER_SHARE), limits.LEAST_EXTRA_BUFFER_MB)),
        )
        self._consumer = RqConsumer(self._redis)
        self._slots = Slots(total.slots, self._consumer.pop, self._executor.execute, self._listeners)
        self._stopping = threading.Event()

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT, and then finish the calls that are running."""
        stopped = threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stopping.set())
        # A light call needs the GIL a dozen times, and by default may wait 5 ms for it each time.
        sys.setswitchinterval(0.001)
        # Each task has a thread of its own, so that a slow one cannot delay the renewal of leases.
        intervals_s: dict[Callable[[], None], float] = {
            self._active_calls.renew_leases: 0.25,
            self._launcher.check_recovery: 0.25,
            self._slots.replenish: 0.25,
            self._pool.schedule: 0.1,
            CpuBalancer(self._pool.cpu_users).rebalance: 0.25,
            self._follow_ledger: 1,
            self._announce: 0.25,
            self._values.announce_as_worker: limits.STORE_ANNOUNCEMENT_EVERY_S,
            self._redis_health.check: 5,
            self._register: REGISTRATION_INTERVAL_S,
            self._sweep: min(10, self._settings.image_idle_s),
        }
        threads = {
            task: threading.Thread(target=_repeat, args=(task, interval_s, stopped), daemon=True)
            for task, interval_s in intervals_s.items()
        }
        # What exists by now lives as long as the process, so the collector need not scan it again.
        gc.freeze()
        for thread in threads.values():
            thread.start()
        log.info("worker serving", slots=self._capacity.total.slots, pool_memory_mb=self._capacity.total.memory_mb)
        # Python handles a signal only in the main thread, which sleeps on if another thread received it.
        while not self._stopping.wait(0.25):
            pass
        self._slots.drain()
        stopped.set()
        # Either of these could otherwise list the worker again after it has left.
        threads[self._announce].join()
        threads[self._register].join()
        with suppress(redis.RedisError):
            self._capacity.withdraw()
            self._consumer.unregister()
        self._pool.close()

    def _listeners(self) -> int:
        if self._stopping.is_set() or not self._launcher.healthy.is_set():
            return 0
        return self._capacity.listeners()

    def _announce(self) -> None:
        self._capacity.announce(self._launcher.healthy.is_set(), draining=self._stopping.is_set())

    def _register(self) -> None:
        if self._launcher.healthy.is_set():
            self._consumer.register(busy=self._slots.busy > 0)

    def _follow_ledger(self) -> None:
        """Drop the cells that are no longer needed, and stop the calls whose key or release has been revoked."""
        self._pool.expire(self._is_withdrawn)
        self._ledger.sync()
        # Trust is the same for all calls of a release, so hundreds of them need only one check.
        by_release: dict[object, list[ActiveCall]] = {}
        for call in self._active_calls.all():
            job = call.lease.job
            by_release.setdefault((job.tenant, job.skill, job.digest, job.trial, job.ledger_version), []).append(call)
        for calls in by_release.values():
            try:
                self._checker.authorized_release(calls[0].lease.job)
            except SkillcellError as error:
                if error.error.code == "untrusted_image":
                    for call in calls:
                        self._active_calls.stop(call, error)

    def _is_withdrawn(self, release: VerifiedRelease) -> bool:
        if release.manifest.candidate:
            return False
        known = self._ledger.catalog.release(release.ref.tenant, release.ref.name, release.ref.version)
        return known is None or known.stage in ("disabled", "revoked")

    def _sweep(self) -> None:
        self._backend.sweep(self._pool.container_ids())


def _raise_descriptor_limit() -> int:
    """Hundreds of cells need more than the usual 1,024 descriptors. Returns how many the process may now have."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS refuses its own hard limit, which is infinite.
    for wanted in (hard, 10_240):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            break
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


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
