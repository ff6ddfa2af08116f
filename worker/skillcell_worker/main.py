"""`skillcell-worker STATE_FOLDER`"""

import gc
import signal
import threading
from collections.abc import Callable

import redis
import structlog

from skillcell import logs
from skillcell.calls.records import Records
from skillcell.catalog.ledger import Ledger
from skillcell.catalog.releases import VerifiedRelease
from skillcell.contract import SkillcellError
from skillcell.files.store import Files
from skillcell.settings import WorkerSettings
from skillcell.signing.box import Box
from skillcell.store import connection
from skillcell_worker.cells.cell import Cell
from skillcell_worker.cells.engine import Engine, MissingImageError, engine_errors
from skillcell_worker.cells.pool import Pool
from skillcell_worker.consume import Slot
from skillcell_worker.execute import Executor
from skillcell_worker.images import Images

_RENEW_EVERY_S, _TEND_EVERY_S, _SWEEP_EVERY_S = 1, 1, 60

log = structlog.get_logger()


class Worker:
    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        self._engine = Engine(settings.installation)
        self._redis = connection.connect(settings)
        connection.check_durable(self._redis)
        box = Box(settings.data_key.get_secret_value())
        self._ledger = Ledger(self._redis, settings, box)
        with connection.redis_errors():
            self._ledger.sync()
        self._images = Images(settings, self._ledger, self._engine.api)
        self._pool = Pool(settings, settings.pool_memory_mb or self._engine.memory_mb // 2, self._start_cell)
        files = Files(self._redis, box, settings)
        self._executor = Executor(Records(self._redis, box), self._ledger, self._images, self._pool, files)

    def _start_cell(self, release: VerifiedRelease) -> Cell:
        image = self._images.name(release)
        try:
            return Cell(self._engine, release, image)
        except MissingImageError:
            with engine_errors("pull an image"):
                self._images.pull(release)
            return Cell(self._engine, release, image)

    def _withdrawn(self, release: VerifiedRelease) -> bool:
        ref, catalog = release.ref, self._ledger.catalog
        known = catalog.release(ref.tenant, ref.name, ref.version)
        return bool(known and known.revoked and not release.manifest.candidate)

    def _tend(self) -> None:
        self._ledger.sync()
        self._pool.expire(self._withdrawn)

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
            self._executor.renew_leases: _RENEW_EVERY_S,
            self._tend: _TEND_EVERY_S,
            self._sweep: min(_SWEEP_EVERY_S, self._settings.image_idle_s),
        }
        for work, seconds in chores.items():
            threading.Thread(target=_repeat, args=(work, seconds, done), daemon=True).start()
        slots = [Slot(self._redis, self._executor.execute, stop) for _ in range(self._settings.slots)]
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
    logs.run_service(lambda state: Worker(WorkerSettings.load(state)).run())


if __name__ == "__main__":
    main()
