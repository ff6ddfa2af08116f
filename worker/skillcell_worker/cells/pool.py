"""The warm cells of one worker, bounded by the sum of their memory limits.

When memory is short, an idle cell is parked: its limit is lowered to about what it uses. Raising the limit again is far
quicker than starting a new cell. A cell that is old, or has served most of its calls, is retired: its successor is
started first, so that no call waits for that.

One lock guards all of the pool's state. Whatever waits for the backend runs in a background thread, without the lock.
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

# The tenant, the agent and the release's digest. A cell serves only one key.
CellKey = tuple[str, str, str]

# A cell may keep its memory for at least this long, even if a key that has no cell is waiting for memory.
_TURN_S = 2
# When memory is short, a call waits this long for its key's busy cell before a second cell displaces another key's.
# It is about the time that a start takes.
_WAIT_FOR_BUSY_S = 0.25
# A candidate runs only while it is being published, so its cell is not kept warm.
_CANDIDATE_IDLE_S = 1
_PARKED_MB = 32

log = structlog.get_logger()


@dataclass(eq=False)
class _Group:
    """The cells of one key."""

    release: VerifiedRelease
    idle: deque[Cell] = field(default_factory=deque)
    parked: Cell | None = None
    # Whether one of its cells is being parked.
    parking: bool = False
    # How many cells are lent out, how many are being started, and how many calls wait for one.
    busy: int = 0
    starting: int = 0
    waiting: int = 0
    # Why the last start failed.
    failure: SkillcellError | None = None

    @property
    def memory_mb(self) -> int:
        return self.release.manifest.limits.memory_mb

    @property
    def has_cell(self) -> bool:
        """Whether it has a cell that is not parked, or is about to have one."""
        return bool(self.idle or self.busy or self.starting)


class CellPool:
    """Lends cells to calls, and starts, parks and destroys them to stay within `memory_mb`."""

    def __init__(self, settings: WorkerSettings, memory_mb: int, start: Callable[[VerifiedRelease], Cell]) -> None:
        self._settings = settings
        self._memory_mb = memory_mb
        self._start_cell = start
        self._free_mb = memory_mb
        # Memory that will be free once the cells that are being parked or destroyed have given it up.
        self._releasing_mb = 0
        self._groups: dict[CellKey, _Group] = {}
        self._cells: set[Cell] = set()
        # Cells for which a successor was asked, and those of them that must not be lent again.
        self._retiring: set[Cell] = set()
        self._replaced: set[Cell] = set()
        # Groups that wait for memory and have no cell at all, oldest first.
        self._memory_queue: list[_Group] = []
        self._changed = threading.Condition()
        self._threads = ThreadPoolExecutor(4 * settings.slots, "cell")
        self._closed = False

    def take_idle(self, key: CellKey) -> Cell | None:
        """Lend a warm cell, if one is idle. The longest idle goes first, since its next process has been forked."""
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
        old = time.monotonic() - cell.started_at > self._settings.cell_age_s
        if (worn or old) and cell not in self._retiring:
            self._retiring.add(cell)
            if not self._try_start(group, replaces=cell):
                self._replaced.add(cell)
        return cell

    def acquire(self, key: CellKey, release: VerifiedRelease) -> Cell:
        """Wait for a cell and lend it: a new one, or one that another call gives back, whichever comes first."""
        began = time.monotonic()
        with self._changed:
            group = self._groups.setdefault(key, _Group(release))
            if group.memory_mb > self._memory_mb:
                message = f"{release.manifest.label} needs {group.memory_mb} MB; the worker has {self._memory_mb} MB."
                hint = "Lower limits.memory_mb, or raise the worker's pool_memory_mb."
                raise SkillcellError("out_of_memory", message, hint)
            group.waiting += 1
            earlier_failure = group.failure
            try:
                while True:
                    # A new cell is lent even if it has already failed, so that the caller learns why.
                    if group.idle and group.idle[0].calls == 0 and group.idle[0] not in self._replaced:
                        return self._lend(group, group.idle.popleft())
                    if cell := self.take_idle(key):
                        return cell
                    if group.failure and group.failure is not earlier_failure:
                        raise SkillcellError.of(group.failure.error)
                    waited = time.monotonic() - began
                    if self._closed or waited > limits.PULL_S + limits.START_S:
                        raise SkillcellError("unavailable", "No cell came free in time.", "Try again.")
                    memory_is_short = self._free_mb < self._memory_mb // 4
                    wait_for_busy = group.has_cell and memory_is_short and waited < _WAIT_FOR_BUSY_S
                    if group.starting < group.waiting and not (wait_for_busy or group.parking):
                        self._try_start(group)
                    self._changed.wait(_WAIT_FOR_BUSY_S)
            finally:
                group.waiting -= 1
                if not group.waiting:
                    self._leave_memory_queue(group)

    def give_back(self, key: CellKey, cell: Cell) -> None:
        with self._changed:
            group = self._groups[key]
            group.busy -= 1
            if cell.spent or cell in self._replaced or self._closed or self._must_yield_memory(cell):
                self._destroy(cell, group.memory_mb)
            else:
                group.idle.append(cell)
            self._changed.notify_all()

    def _must_yield_memory(self, cell: Cell) -> bool:
        """Whether a cell that was given back must go, because a key that has no cell needs its memory.

        A cell whose key always has another call waiting is never idle, so `_make_room` would never reach it.
        """
        if not self._memory_queue or time.monotonic() - cell.started_at < _TURN_S:
            return False
        idle_mb = sum(group.memory_mb * len(group.idle) for group in self._groups.values() if not group.waiting)
        return self._free_mb + self._releasing_mb + idle_mb < self._memory_queue[0].memory_mb

    def _leave_memory_queue(self, group: _Group) -> None:
        if group in self._memory_queue:
            self._memory_queue.remove(group)
            self._changed.notify_all()

    def _try_start(self, group: _Group, replaces: Cell | None = None) -> bool:
        """Start a cell or wake a parked one, if there is room. If there is none, begin to make it, and return False."""
        reserved_mb = 0
        if self._memory_queue and self._memory_queue[0] is not group:
            reserved_mb = self._memory_queue[0].memory_mb
        more_mb = group.memory_mb - (_PARKED_MB if group.parked else 0)
        if self._free_mb < more_mb + reserved_mb:
            if not (group.has_cell or group in self._memory_queue):
                self._memory_queue.append(group)
            self._make_room(more_mb + reserved_mb, group)
            return False
        self._leave_memory_queue(group)
        self._free_mb -= more_mb
        group.starting += 1
        self._threads.submit(self._start_in_background, group, group.parked, replaces)
        group.parked = None
        return True

    def _make_room(self, needed_mb: int, asking: _Group) -> None:
        """Evict the idle cells that were used longest ago. Every key's extra cells go before any key's last one."""
        others = [group for group in self._groups.values() if not group.waiting]
        if self._memory_queue[:1] == [asking] and not any(group.has_cell for group in self._groups.values()):
            # No other memory will come free, and the groups behind this one in the queue cannot wake their parked
            # cells before it is served. So their parked cells may go too.
            others = [group for group in self._groups.values() if group is not asking]
        # Both lists end with the next cell to go.
        parked = [(group.parked, group) for group in others if group.parked]
        parked.sort(key=lambda pair: pair[0].last_used, reverse=True)
        idle = [(cell, group) for group in others for cell in group.idle]
        idle.sort(key=lambda pair: (pair[0] is pair[1].idle[-1], pair[0].last_used), reverse=True)
        while self._free_mb + self._releasing_mb < needed_mb and (idle or parked):
            # Parked cells may fill at most half of the pool.
            if idle and len(parked) * _PARKED_MB < self._memory_mb // 2:
                cell, group = idle.pop()
                group.idle.remove(cell)
                self._evict(group, cell)
            else:
                _, group = parked.pop()
                self._drop_parked(group)

    def _evict(self, group: _Group, cell: Cell) -> None:
        """Park a cell if it is its key's last and worth keeping. Otherwise destroy it."""
        # Preloaded packages would not fit in a parked cell.
        can_shrink = group.memory_mb > 2 * _PARKED_MB and not group.release.manifest.preload
        is_last = not (group.has_cell or group.parked or group.parking)
        if can_shrink and is_last and cell.calls and cell not in self._retiring:
            group.parking = True
            self._releasing_mb += group.memory_mb - _PARKED_MB
            self._threads.submit(self._park_in_background, group, cell)
        else:
            self._destroy(cell, group.memory_mb)

    def _park_in_background(self, group: _Group, cell: Cell) -> None:
        shrunk = cell.resize(_PARKED_MB)
        with self._changed:
            group.parking = False
            self._releasing_mb -= group.memory_mb - _PARKED_MB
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

    def _start_in_background(self, group: _Group, parked: Cell | None, replaces: Cell | None) -> None:
        outcome: Cell | SkillcellError
        try:
            if parked and parked.resize(group.memory_mb):
                outcome = parked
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
            if parked and parked is not outcome:
                self._cells.discard(parked)
            if replaces and replaces in self._cells:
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
        self._releasing_mb += memory_mb
        self._threads.submit(self._destroy_in_background, cell, memory_mb)

    def _destroy_in_background(self, cell: Cell, memory_mb: int) -> None:
        try:
            cell.destroy()
        finally:
            with self._changed:
                self._releasing_mb -= memory_mb
                self._free_mb += memory_mb
                self._changed.notify_all()

    def expire(self, unwanted: Callable[[VerifiedRelease], bool]) -> None:
        """Destroy idle cells that have waited too long, or whose release is no longer wanted."""
        with self._changed:
            for key, group in list(self._groups.items()):
                idle_s = _CANDIDATE_IDLE_S if group.release.manifest.candidate else self._settings.cell_idle_s
                if unwanted(group.release):
                    idle_s = 0
                oldest = time.monotonic() - idle_s
                for cell in [one for one in group.idle if one.last_used <= oldest or one in self._replaced]:
                    group.idle.remove(cell)
                    self._destroy(cell, group.memory_mb)
                if group.parked and group.parked.last_used <= oldest:
                    self._drop_parked(group)
                if not (group.has_cell or group.waiting or group.parked or group.parking):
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
