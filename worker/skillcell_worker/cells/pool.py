"""The warm cells of one worker, bounded by the sum of their memory limits.

When room is short, an idle cell is parked: its limit is lowered to about what it holds. Raising that again is far
quicker than starting a new cell.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import structlog

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.settings import WorkerSettings
from skillcell_worker.cells.cell import Cell

# Tenant, agent and digest.
Key = tuple[str, str, str]

# How long a busy cell keeps its memory while a key that has no cell waits for it.
_TURN_S = 2
# About what a start takes. For that long a call waits for a busy cell, before a second one displaces another key's.
_PATIENCE_S = 0.25
_CANDIDATE_IDLE_S = 1
_PARKED_MB = 32

log = structlog.get_logger()


@dataclass(eq=False)
class _Group:
    """The cells of one key."""

    release: VerifiedRelease
    idle: deque[Cell] = field(default_factory=deque)
    parked: Cell | None = None
    parking: bool = False
    busy: int = 0
    starting: int = 0
    waiting: int = 0
    failure: SkillcellError | None = None

    @property
    def memory_mb(self) -> int:
        return self.release.manifest.limits.memory_mb

    @property
    def served(self) -> bool:
        return bool(self.idle or self.busy or self.starting)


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
                    self._destroy(cell, group.memory_mb)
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
        began = time.monotonic()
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
                    waited = time.monotonic() - began
                    if self._closed or waited > limits.PULL_S + limits.START_S:
                        raise SkillcellError("unavailable", "No cell came free in time.", "Try again.")
                    patient = group.served and self._free_mb < self._memory_mb // 4 and waited < _PATIENCE_S
                    if group.starting < group.waiting and not (patient or group.parking):
                        self._start(group)
                    self._changed.wait(_PATIENCE_S)
            finally:
                group.waiting -= 1
                if not group.waiting:
                    self._leave_line(group)

    def give_back(self, key: Key, cell: Cell) -> None:
        with self._changed:
            group = self._groups[key]
            group.busy -= 1
            if cell.spent or cell in self._replaced or self._closed or self._in_the_way(cell):
                self._destroy(cell, group.memory_mb)
            else:
                group.idle.append(cell)
            self._changed.notify_all()

    def _in_the_way(self, cell: Cell) -> bool:
        """A cell whose key always has another call is never idle, so it has to be taken away."""
        if not self._starved or time.monotonic() - cell.born < _TURN_S:
            return False
        idle_mb = sum(group.memory_mb * len(group.idle) for group in self._groups.values() if not group.waiting)
        return self._free_mb + self._leaving_mb + idle_mb < self._starved[0].memory_mb

    def _leave_line(self, group: _Group) -> None:
        if group in self._starved:
            self._starved.remove(group)
            self._changed.notify_all()

    def _start(self, group: _Group, replaces: Cell | None = None) -> bool:
        """Starts a cell, or wakes a parked one, if there is room. If not, makes room."""
        promised = self._starved[0].memory_mb if self._starved and self._starved[0] is not group else 0
        more_mb = group.memory_mb - (_PARKED_MB if group.parked else 0)
        if self._free_mb < more_mb + promised:
            if not (group.served or group in self._starved):
                self._starved.append(group)
            self._make_room(more_mb + promised, group)
            return False
        self._leave_line(group)
        self._free_mb -= more_mb
        group.starting += 1
        self._threads.submit(self._starting, group, group.parked, replaces)
        group.parked = None
        return True

    def _make_room(self, needed_mb: int, asking: _Group) -> None:
        """From the cells that were used longest ago. A key's second cells go before any key's only one."""
        others = [group for group in self._groups.values() if not group.waiting]
        if self._starved[:1] == [asking] and not any(group.served for group in self._groups.values()):
            # Nothing else will come free, and those behind it in the line cannot wake their parked cells.
            others = [group for group in self._groups.values() if group is not asking]
        parked = sorted(((group.parked.used, n) for n, group in enumerate(others) if group.parked), reverse=True)
        idle = [(cell, group) for group in others for cell in group.idle]
        idle.sort(key=lambda pair: (pair[0] is pair[1].idle[-1], pair[0].used), reverse=True)
        while self._free_mb + self._leaving_mb < needed_mb and (idle or parked):
            if idle and len(parked) * _PARKED_MB < self._memory_mb // 2:
                cell, group = idle.pop()
                group.idle.remove(cell)
                self._evict(group, cell)
            else:
                self._drop_parked(others[parked.pop()[1]])

    def _evict(self, group: _Group, cell: Cell) -> None:
        # What is preloaded would not fit.
        small = group.memory_mb > 2 * _PARKED_MB and not group.release.manifest.preload
        if small and cell.calls and not (group.served or group.parked or group.parking or cell in self._retiring):
            group.parking = True
            self._leaving_mb += group.memory_mb - _PARKED_MB
            self._threads.submit(self._parking, group, cell)
        else:
            self._destroy(cell, group.memory_mb)

    def _parking(self, group: _Group, cell: Cell) -> None:
        shrunk = cell.resize(_PARKED_MB)
        with self._changed:
            group.parking = False
            self._leaving_mb -= group.memory_mb - _PARKED_MB
            if shrunk:
                group.parked = cell
                self._free_mb += group.memory_mb - _PARKED_MB
            else:
                self._destroy(cell, group.memory_mb)
            self._changed.notify_all()

    def _drop_parked(self, group: _Group) -> None:
        if group.parked:
            self._destroy(group.parked, _PARKED_MB)
            group.parked = None

    def _starting(self, group: _Group, parked: Cell | None, replaces: Cell | None) -> None:
        outcome: Cell | SkillcellError
        try:
            if parked and parked.resize(group.memory_mb):
                outcome, parked = parked, None
            else:
                if parked:
                    parked.destroy()
                outcome = self._start_cell(group.release)
        except SkillcellError as error:
            outcome = error
        except Exception:
            log.exception("a cell failed to start")
            outcome = SkillcellError("internal_error", "A cell failed to start.", "The worker's log has the cause.")
        with self._changed:
            group.starting -= 1
            self._cells -= {parked}
            if replaces in self._cells and replaces:
                self._replaced.add(replaces)
            if isinstance(outcome, Cell):
                self._cells.add(outcome)
                group.idle.append(outcome)
            else:
                self._free_mb += group.memory_mb
                group.failure = outcome
            self._changed.notify_all()

    def _destroy(self, cell: Cell, memory_mb: int) -> None:
        for cells in (self._cells, self._retiring, self._replaced):
            cells.discard(cell)
        self._leaving_mb += memory_mb
        self._threads.submit(self._destroying, cell, memory_mb)

    def _destroying(self, cell: Cell, memory_mb: int) -> None:
        try:
            cell.destroy()
        finally:
            with self._changed:
                self._leaving_mb -= memory_mb
                self._free_mb += memory_mb
                self._changed.notify_all()

    def expire(self, unwanted: Callable[[VerifiedRelease], bool]) -> None:
        """Destroys idle cells that have waited too long, or whose release is no longer wanted."""
        with self._changed:
            for key, group in list(self._groups.items()):
                idle_s = _CANDIDATE_IDLE_S if group.release.manifest.candidate else self._settings.cell_idle_s
                oldest = time.monotonic() - (0 if unwanted(group.release) else idle_s)
                for cell in [one for one in group.idle if one.used <= oldest or one in self._replaced]:
                    group.idle.remove(cell)
                    self._destroy(cell, group.memory_mb)
                if group.parked and group.parked.used <= oldest:
                    self._drop_parked(group)
                if not (group.served or group.waiting or group.parked or group.parking):
                    del self._groups[key]

    def container_ids(self) -> set[str]:
        with self._changed:
            return {cell.id for cell in self._cells}

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            groups = self._groups.values()
            self._changed.wait_for(lambda: not any(one.starting or one.parking for one in groups), limits.ENGINE_S)
            self.expire(lambda _: True)
        self._threads.shutdown()
