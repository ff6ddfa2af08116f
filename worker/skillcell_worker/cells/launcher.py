"""Does the pool's slow work on the backend, a few pieces at a time and in a fair order."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell_worker.cells.backend import CellBackend, Container, MissingImageError
from skillcell_worker.cells.cell import Cell
from skillcell_worker.cells.config import CellConfig
from skillcell_worker.sharing import FairSemaphore, Owner

# How often a start that waits looks at whether it was abandoned.
_POLL_S = 0.25


class AbandonedError(Exception):
    """The pool no longer wants the cell that was being started."""


@dataclass(eq=False)
class Start:
    """A cell that is being started."""

    owner: Owner
    release: VerifiedRelease
    # Set while its supervisor boots.
    container: Container | None = None
    abandoned: bool = False

    def abandon(self) -> None:
        self.abandoned = True
        if container := self.container:
            container.stream.shutdown()

    def check_wanted(self) -> None:
        if self.abandoned:
            raise AbandonedError


class CellLauncher:
    """Starts, resizes and removes cells, and keeps track of whether the backend can start any.

    Each kind of work has its own line, so that a quick one never waits behind a slow one.
    """

    def __init__(self, backend: CellBackend, config_for: Callable[[VerifiedRelease], CellConfig]) -> None:
        self._backend = backend
        self._config_for = config_for
        self._starts = FairSemaphore(backend.cores)
        self._resizes = FairSemaphore(backend.cores)
        self._removals = FairSemaphore(backend.cores)
        self._pulls = FairSemaphore(backend.cores, extra=limits.EXTRA_PULLS)
        # The pulls that are under way, by tenant and digest.
        self._pulling: dict[tuple[str, str], Future[None]] = {}
        self._lock = threading.Lock()
        # While this is clear the worker takes no calls, so they stay in the queue for other workers, or for later.
        self.healthy = threading.Event()
        self.healthy.set()

    def launch(self, start: Start) -> Cell:
        try:
            return self._start(start)
        except MissingImageError:
            self._await_pull(start)
        try:
            return self._start(start)
        except MissingImageError:
            message = f"The image of {start.release.manifest.label} was removed just after it was pulled."
            raise SkillcellError("unavailable", message, "Try again.") from None

    def _start(self, start: Start) -> Cell:
        permit = self._starts.request(start.owner)
        # The rest of a long boot is the skill's own preload, which must not keep others from starting.
        slow_boot = threading.Timer(limits.BOOT_TURN_S, self._starts.release, [permit])
        try:
            while not permit.granted.wait(_POLL_S):
                start.check_wanted()
            start.check_wanted()
            config = self._config_for(start.release)
            container = start.container = self._start_container(start.release, config)
            if start.abandoned:
                container.remove()
                raise AbandonedError
            slow_boot.start()
            return Cell(container, start.release, config)
        finally:
            slow_boot.cancel()
            self._starts.release(permit)

    def _start_container(self, release: VerifiedRelease, config: CellConfig) -> Container:
        try:
            return self._backend.start(release, config.runtime)
        except SkillcellError as error:
            if error.error.code == "unavailable":
                self.healthy.clear()
            raise

    def _await_pull(self, start: Start) -> None:
        """All starts of one image share one pull, which goes on even if they are abandoned."""
        key = (start.owner.tenant, start.release.ref.digest)
        with self._lock:
            if key not in self._pulling:
                self._pulling[key] = Future()
                threading.Thread(target=self._pull, args=(key, start), daemon=True).start()
            pull = self._pulling[key]
        while not wait([pull], _POLL_S).done:
            start.check_wanted()
        pull.result()

    def _pull(self, key: tuple[str, str], start: Start) -> None:
        failure = None
        try:
            # All of a tenant's agents count as one, so that its slow pulls leave the extra permits to other tenants.
            with self._pulls.hold(Owner(start.owner.tenant, "")):
                self._backend.pull(start.release)
        except Exception as error:
            failure = error
        with self._lock:
            pull = self._pulling.pop(key)
        if failure:
            pull.set_exception(failure)
        else:
            pull.set_result(None)

    def resize(self, owner: Owner, cell: Cell, memory_mb: int) -> bool:
        with self._resizes.hold(owner):
            return cell.resize(memory_mb)

    def destroy(self, owner: Owner, cell: Cell) -> None:
        with self._removals.hold(owner):
            cell.destroy()

    def check_recovery(self) -> None:
        """After a failure, set `healthy` again once the backend passes its health check."""
        if not self.healthy.is_set():
            self._backend.check_health()
            self.healthy.set()
