"""`skillcell-worker STATE_FOLDER`"""

import gc
import signal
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
from skillcell.core.files.store import Files
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.queue.records import Records
from skillcell.core.redis_store import connection
from skillcell.core.redis_store.health import RedisHealth
from skillcell.core.redis_store.replication import Replication
from skillcell.core.settings import WorkerSettings
from skillcell_worker.cells.cell import Cell
from skillcell_worker.cells.engine import Engine, MissingImageError, engine_errors
from skillcell_worker.cells.pool import Pool
from skillcell_worker.checks import Checks
from skillcell_worker.consume import Slot
from skillcell_worker.execute import Executor
from skillcell_worker.grants import Grants
from skillcell_worker.holding import Holding
from skillcell_worker.images import Images

_RENEW_EVERY_S, _TEND_EVERY_S, _SWEEP_EVERY_S = 0.25, 1, 10
_CHECK_EVERY_S = 5

log = structlog.get_logger()


class Worker:
    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        self._engine = Engine(settings.installation)
        self._redis = connection.connect(settings)
        replication = Replication(self._redis, settings)
        self._health = RedisHealth(self._redis, replication)
        self._health.check()
        cipher = Cipher(settings.data_key.get_secret_value())
        self._ledger = Ledger(self._redis, settings, cipher)
        with connection.redis_errors():
            self._ledger.sync()
        self._images = Images(settings, self._ledger, self._engine.api)
        self._pool = Pool(settings, settings.pool_memory_mb or self._engine.memory_mb // 2, self._start_cell)
        files = Files(self._redis, cipher, settings)
        self._holding = Holding(Records(self._redis, cipher, replication))
        self._checks = Checks(self._ledger, self._images, self._health.now, settings.restored_ms)
        self._grants = Grants(settings, self._ledger, cipher, self._redis, self._images.verified)
        records = Records(self._redis, cipher, replication, retry_for_s=limits.OUTAGE_S)
        self._executor = Executor(records, self._holding, self._checks, self._grants, self._images, self._pool, files)
        # While the engine is away, calls stay in the queue for other workers, or for later.
        self._able = threading.Event()
        self._able.set()

    def _start_cell(self, release: VerifiedRelease) -> Cell:
        image, equipment = self._images.name(release), self._grants.of(release).equipment
        try:
            with suppress(MissingImageError):
                return Cell(self._engine, release, image, equipment)
            with engine_errors("pull an image"):
                self._images.pull(release)
            return Cell(self._engine, release, image, equipment)
        except SkillcellError as error:
            if error.error.code == "unavailable":
                self._able.clear()
            raise

    def _watch_engine(self) -> None:
        if not self._able.is_set():
            self._engine.check()
            self._able.set()

    def _withdrawn(self, release: VerifiedRelease) -> bool:
        ref, catalog = release.ref, self._ledger.catalog
        known = catalog.release(ref.tenant, ref.name, ref.version)
        return not release.manifest.candidate and (known is None or known.stage in ("disabled", "revoked"))

    def _tend(self) -> None:
        self._pool.expire(self._withdrawn)
        self._ledger.sync()
        for held in self._holding.all():
            try:
                self._checks.release(held.lease.job)
            except SkillcellError as error:
                # A revoked key or release stops a call that is running, too.
                if error.error.code == "untrusted_image":
                    self._holding.stop(held, error)

    def _sweep(self) -> None:
        for container in self._engine.strays(self._pool.container_ids()):
            self._engine.remove(container)
        with engine_errors("remove an image"):
            self._images.expire()

    def run(self) -> None:
        """Serves until SIGTERM, then finishes the calls that it holds."""
        stop, done = threading.Event(), threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop.set())
        chores = {
            self._holding.renew: _RENEW_EVERY_S,
            self._watch_engine: _RENEW_EVERY_S,
            self._health.check: _CHECK_EVERY_S,
            self._tend: _TEND_EVERY_S,
            self._sweep: min(_SWEEP_EVERY_S, self._settings.image_idle_s),
        }
        for work, seconds in chores.items():
            threading.Thread(target=_repeat, args=(work, seconds, done), daemon=True).start()
        slots = [Slot(self._redis, self._executor.execute, self._able, stop) for _ in range(self._settings.slots)]
        threads = [threading.Thread(target=slot.serve) for slot in slots]
        gc.freeze()
        for thread in threads:
            thread.start()
        log.info("worker serving", slots=len(slots))
        for thread in threads:
            thread.join()
        done.set()
        self._pool.close()


def _repeat(work: Callable[[], None], seconds: float, done: threading.Event) -> None:
    while not done.is_set():
        try:
            work()
        except (redis.RedisError, SkillcellError) as error:
            log.warning("background work put off", work=work.__qualname__, reason=str(error))
        except Exception:
            log.exception("background work failed", work=work.__qualname__)
        done.wait(seconds)


def main() -> None:
    run_service(lambda state: Worker(WorkerSettings.load(state)).run())


if __name__ == "__main__":
    main()
