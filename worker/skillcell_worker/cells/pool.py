"""The warm cells of one worker, bounded by the sum of their memory limits."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import structlog

from skillcell import limits
from skillcell.catalog.releases import VerifiedRelease
from skillcell.contract import SkillcellError
from skillcell.settings import WorkerSettings
from skillcell_worker.cells.cell import Cell

# Tenant, agent and digest.
Key = tuple[str, str, str]

# How long a busy cell keeps its memory while a key that has no cell waits for it.
_TURN_S = 2
_CANDIDATE_IDLE_S = 1

log = structlog.get_logger()


@dataclass(eq=False)
class _Group:
    """The cells of one key."""

    release: VerifiedRelease
    idle: deque[Cell] = field(default_factory=deque)
    busy: int = 0
    starting: int = 0
    waiting: int = 0
    failure: SkillcellError | None = None

    @property
    def memory_mb(self) -> int:
        return self.release.manifest.limits.memory_mb


class Pool:
    def __init__(self, settings: WorkerSettings, memory_mb: int, start: Callable[[VerifiedRelease], Cell]) -> None:
        self._settings, self._memory_mb, self._start_cell = settings, memory_mb, start
        self._free_mb = memory_mb
        self._leaving_mb = 0
        self._groups: dict[Key, _Group] = {}
        self._cells: set[Cell] = set()
        # Cells whose successor is on its way, and those whose successor is ready.
        self._retiring: set[Cell] = set()
        self._replaced: set[Cell] = set()
        # Groups that wait for memory and have no cell at all, oldest first.
        self._starved: list[_Group] = []
        self._changed = threading.Condition()
        self._threads = ThreadPoolExecutor(4 * settings.slots, "cell")
        self._closed = False

    def take(self, key: Key) -> Cell | None:
        """A warm cell, if one is idle. The one that has waited longest has its next process ready."""
        with self._changed:
            group = self._groups.get(key)
            while group and group.idle:
                cell = group.idle.popleft()
                if cell in self._replaced or not cell.usable():
                    self._destroy(cell)
                    continue
                return self._lend(group, cell)
        return None

    def _lend(self, group: _Group, cell: Cell) -> Cell:
        group.busy += 1
        worn = cell.calls + 1 > 0.9 * cell.max_calls
        old = time.monotonic() - cell.born > self._settings.cell_age_s
        if (worn or old) and cell not in self._retiring:
            self._retiring.add(cell)
            if not self._start(group, replaces=cell):
                self._replaced.add(cell)
        return cell

    def acquire(self, key: Key, release: VerifiedRelease) -> Cell:
        """Whichever comes first: a new cell, or one that another call is done with."""
        deadline = time.monotonic() + limits.PULL_S + limits.START_S
        with self._changed:
            group = self._groups.setdefault(key, _Group(release))
            if group.memory_mb > self._memory_mb:
                message = f"{release.manifest.label} needs {group.memory_mb} MB; the worker has {self._memory_mb} MB."
                hint = "Lower limits.memory_mb, or raise the worker's pool_memory_mb."
                raise SkillcellError("out_of_memory", message, hint)
            group.waiting += 1
            known = group.failure
            try:
                while True:
                    # A cell that fails before its first call is handed out, so that the caller learns why.
                    if group.idle and group.idle[0].calls == 0 and group.idle[0] not in self._replaced:
                        return self._lend(group, group.idle.popleft())
                    if cell := self.take(key):
                        return cell
                    if group.failure and group.failure is not known:
                        raise SkillcellError.of(group.failure.error)
                    if group.starting < group.waiting:
                        self._start(group)
                    if self._closed or not self._changed.wait(deadline - time.monotonic()):
                        raise SkillcellError("unavailable", "No cell came free in time.", "Try again.")
            finally:
                group.waiting -= 1
                if not group.waiting:
                    self._leave_line(group)

    def give_back(self, key: Key, cell: Cell) -> None:
        with self._changed:
            group = self._groups[key]
            group.busy -= 1
            if cell.spent or cell in self._replaced or self._closed or self._in_the_way(cell):
                self._destroy(cell)
            else:
                group.idle.append(cell)
            self._changed.notify_all()

    def _in_the_way(self, cell: Cell) -> bool:
        """A cell whose key always has another call is never idle, so it has to be taken away."""
        if not self._starved or time.monotonic() - cell.born < _TURN_S:
            return False
        return self._free_mb + self._leaving_mb < self._starved[0].memory_mb

    def _leave_line(self, group: _Group) -> None:
        if group in self._starved:
            self._starved.remove(group)
            self._changed.notify_all()

    def _start(self, group: _Group, replaces: Cell | None = None) -> bool:
        """Starts a cell if there is room. If not, makes room from the cells that were used longest ago."""
        promised = self._starved[0].memory_mb if self._starved and self._starved[0] is not group else 0
        needed = group.memory_mb + promised
        if self._free_mb < needed:
            if not (group.idle or group.busy or group.starting or group in self._starved):
                self._starved.append(group)
            idle = [(cell, one) for one in self._groups.values() if not one.waiting for cell in one.idle]
            for cell, owner in sorted(idle, key=lambda pair: pair[0].used):
                if self._free_mb + self._leaving_mb >= needed:
                    break
                owner.idle.remove(cell)
                self._destroy(cell)
            return False
        self._leave_line(group)
        self._free_mb -= group.memory_mb
        group.starting += 1
        self._threads.submit(self._starting, group, replaces)
        return True

    def _starting(self, group: _Group, replaces: Cell | None) -> None:
        outcome: Cell | SkillcellError
        try:
            outcome = self._start_cell(group.release)
        except SkillcellError as error:
            outcome = error
        except Exception:
            log.exception("a cell failed to start")
            outcome = SkillcellError("internal_error", "A cell failed to start.", "The worker's log has the cause.")
        with self._changed:
            group.starting -= 1
            if replaces in self._cells and replaces:
                self._replaced.add(replaces)
            if isinstance(outcome, Cell):
                self._cells.add(outcome)
                group.idle.append(outcome)
            else:
                self._free_mb += group.memory_mb
                group.failure = outcome
            self._changed.notify_all()

    def _destroy(self, cell: Cell) -> None:
        for cells in (self._cells, self._retiring, self._replaced):
            cells.discard(cell)
        self._leaving_mb += cell.release.manifest.limits.memory_mb
        self._threads.submit(self._destroying, cell)

    def _destroying(self, cell: Cell) -> None:
        try:
            cell.destroy()
        finally:
            with self._changed:
                self._leaving_mb -= cell.release.manifest.limits.memory_mb
                self._free_mb += cell.release.manifest.limits.memory_mb
                self._changed.notify_all()

    def expire(self, unwanted: Callable[[VerifiedRelease], bool]) -> None:
        """Destroys idle cells that have waited too long, or whose release is no longer wanted."""
        with self._changed:
            for key, group in list(self._groups.items()):
                everything = unwanted(group.release)
                idle_s = _CANDIDATE_IDLE_S if group.release.manifest.candidate else self._settings.cell_idle_s
                oldest = time.monotonic() - idle_s
                for cell in [one for one in group.idle if everything or one.used < oldest or one in self._replaced]:
                    group.idle.remove(cell)
                    self._destroy(cell)
                if not (group.idle or group.busy or group.starting or group.waiting):
                    del self._groups[key]

    def container_ids(self) -> set[str]:
        with self._changed:
            return {cell.id for cell in self._cells}

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not any(group.starting for group in self._groups.values()), limits.ENGINE_S)
            self.expire(lambda _: True)
        self._threads.shutdown()
