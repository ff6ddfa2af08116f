"""Starts cells for the pool, and keeps track of whether the backend can start any."""

import threading
from collections.abc import Callable

from skillcell.contract import SkillcellError
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell_worker.cells.backend import CellBackend
from skillcell_worker.cells.cell import Cell
from skillcell_worker.cells.config import CellConfig


class CellLauncher:
    """Asks the backend for a container, and boots the supervisor in it."""

    def __init__(self, backend: CellBackend, config_for: Callable[[VerifiedRelease], CellConfig]) -> None:
        self._backend = backend
        self._config_for = config_for
        # While this is clear the worker takes no calls, so they stay in the queue for other workers, or for later.
        self.healthy = threading.Event()
        self.healthy.set()

    def launch(self, release: VerifiedRelease) -> Cell:
        config = self._config_for(release)
        try:
            return Cell(self._backend.start(release, config.runtime), release, config)
        except SkillcellError as error:
            if error.error.code == "unavailable":
                self.healthy.clear()
            raise

    def check_recovery(self) -> None:
        """After a failure, set `healthy` again once the backend passes its health check."""
        if not self.healthy.is_set():
            self._backend.check_health()
            self.healthy.set()
