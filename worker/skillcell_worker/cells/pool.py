"""The warm cells of one worker, bounded by the sum of their memory limits.

When memory is short, an idle cell is parked: its limit is lowered to about what it uses. Raising the limit again is far
quicker than starting a new cell. A cell that is old, or has served most of its calls, is retired: its successor is
started first, so that no call waits for that.

One lock guards all of the pool's state. Whatever waits for the backend runs in a background thread, without the lock.
A call that waits sleeps until it is handed a cell, so hundreds of them cost nothing.
"""

import threading
import time
from collections.abc import Callable
from functools import partial

import structlog

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.settings import WorkerSettings
from skillcell_worker.cells import eviction
from skillcell_worker.cells.cell import Cell
from skillcell_worker.cells.cpu import CpuUser
from skillcell_worker.cells.group import PARKED_MB, SOON_S, CellGroup, CellKey, Waiter
from skillcell_worker.cells.launcher import CellLauncher, Start
from skillcell_worker.sharing import Owner

# A candidate runs only while it is being published, so its cell is not kept warm.
_CANDIDATE_IDLE_S = 1
# The most cells that a skill gets however short its calls are. One worker process cannot keep more of them busy.
_FEW_CELLS = 8

log = structlog.get_logger()


class CellPool:
    """Lends cells to calls, and starts, parks and destroys them to stay within `memory_mb`."""

    def __init__(self, settings: WorkerSettings, memory_mb: int, cores: int, launcher: CellLauncher) -> None:
        self._settings = settings
        self._memory_mb = memory_mb
        self._few_cells = min(2 * cores, _FEW_CELLS)
        self._launcher = launcher
        self._free_mb = memory_mb
        # Memory that will be free once the cells that are being parked or destroyed have given it up.
        self._releasing_mb = 0
        self._groups: dict[CellKey, CellGroup] = {}
        self._cells: set[Cell] = set()
        # Cells for which a successor was asked, and those of them that must not be lent again.
        self._retiring: set[Cell] = set()
        self._replaced: set[Cell] = set()
        # Whether a key that has no cell found no room, when that was last looked at.
        self._starved = False
        self._lock = threading.Condition()
        self._closed = False

    def take_idle(self, key: CellKey) -> Cell | None:
        """Lend a warm cell, if one is idle. The longest idle goes first, since its next process has been forked."""
        with self._lock:
            group = self._groups.get(key)
            return self._lend(group) if group else None

    def _lend(self, group: CellGroup) -> Cell | None:
        while group.idle:
            cell = group.idle.popleft()
            # A new cell is lent to a call that waits for it even if it has failed, so that the caller learns why.
            awaited = group.waiters and not cell.calls
            if cell in self._replaced or not (awaited or cell.usable()):
                self._destroy(group.owner, cell, group.memory_mb)
                continue
            now = group.busy[cell] = time.monotonic()
            worn = cell.calls + 1 > 0.9 * cell.max_calls
            if (worn or now - cell.started_at > self._settings.cell_age_s) and cell not in self._retiring:
                self._retiring.add(cell)
                if self._free_mb >= group.next_cell_mb and not self._starved:
                    self._start(group, replaces=cell)
                else:
                    self._replaced.add(cell)
            return cell
        return None

    def join_line(self, owner: Owner, release: VerifiedRelease) -> Waiter:
        """Ask for a new cell, or one that another call gives back, whichever comes first. Follow with `leave_line`."""
        with self._lock:
            key = (owner, release.ref.digest)
            group = self._groups.get(key) or CellGroup(owner, release)
            if group.memory_mb > self._memory_mb:
                message = f"{release.manifest.label} needs {group.memory_mb} MB; the worker has {self._memory_mb} MB."
                hint = "Lower limits.memory_mb, or raise the worker's pool_memory_mb."
                raise SkillcellError("out_of_memory", message, hint)
            self._groups[key] = group
            waiter = Waiter(group)
            group.waiters.append(waiter)
            self._serve_waiters(group)
            if group.cells_wanted(self._few_cells) > 0:
                self._schedule()
            return waiter

    def expects_cell_soon(self, waiter: Waiter) -> bool:
        """Whether the calls ahead of it are so short that it should have a cell within `SOON_S`."""
        with self._lock:
            group = waiter.group
            return bool(group.recent_s) and len(group.waiters) * group.usual_s < SOON_S * len(group.busy)

    def leave_line(self, waiter: Waiter) -> Cell | None:
        """Stop waiting. Returns the cell that the waiter was lent, if any."""
        with self._lock:
            if waiter.cell is None and waiter.error is None:
                waiter.group.waiters.remove(waiter)
            return waiter.cell

    def give_back(self, key: CellKey, cell: Cell) -> None:
        with self._lock:
            group = self._groups[key]
            del group.busy[cell]
            # A cell's first call includes the skill's import.
            if cell.calls > 1:
                group.recent_s.append(cell.last_call_s)
            gone = cell.spent or cell in self._replaced or self._closed
            if gone:
                self._destroy(group.owner, cell, group.memory_mb)
            else:
                group.idle.append(cell)
            # A key that has no cell gets its chance first, or a key that always has calls waiting would keep them all.
            if self._starved or gone:
                self._schedule()
            self._serve_waiters(group)

    def _serve_waiters(self, group: CellGroup) -> None:
        while group.waiters and (cell := self._lend(group)):
            waiter = group.waiters.popleft()
            waiter.cell = cell
            waiter.woken.set()

    def schedule(self) -> None:
        """Call this several times a second, since time alone can make a new cell worth starting."""
        with self._lock:
            self._schedule()

    def _schedule(self) -> None:
        """Start the cells that waiting calls need, or make room for them, for whoever holds the least first."""
        self._starved = False
        waiting = [group for group in self._groups.values() if group.waiters and not group.idle]
        wanted = {group: count for group in waiting if (count := group.cells_wanted(self._few_cells)) > 0}
        if not wanted or self._closed:
            return
        # What is free or being freed for the groups that came earlier in this pass.
        promised_mb = 0
        hopeless: set[tuple[str, int, bool]] = set()
        for group in sorted(wanted, key=eviction.Census(self._groups.values()).need):
            for _ in range(wanted[group]):
                needed_mb = promised_mb + group.next_cell_mb
                if self._free_mb >= needed_mb:
                    self._start(group)
                    continue
                # Hundreds of a tenant's keys may ask for the same, and looking for room once is enough.
                request = (group.owner.tenant, group.next_cell_mb, group.size > 0)
                if request not in hopeless and self._make_room(group, needed_mb):
                    promised_mb = needed_mb
                    continue
                hopeless.add(request)
                if not group.size:
                    self._starved = True
                break

    def _make_room(self, asking: CellGroup, needed_mb: int) -> bool:
        """Evict until `needed_mb` will be free, and return whether it will. If it cannot be, evict nothing."""

        def short_mb() -> int:
            return needed_mb - self._free_mb - self._releasing_mb

        if short_mb() <= 0:
            return True
        for group, cell in eviction.victims(self._groups.values(), asking, short_mb(), self._memory_mb):
            # The work waits in the line of whoever needs the room, and not in that of the cell's owner.
            if cell is group.parked:
                self._drop_parked(asking.owner, group)
            else:
                group.idle.remove(cell)
                self._evict(asking.owner, group, cell)
            if short_mb() <= 0:
                return True
        # Cells that are being started for calls that have gone hold memory too, for as long as a pull or a preload.
        for group in self._groups.values():
            for start in group.starts[len(group.waiters) :]:
                start.abandon()
        return False

    def _evict(self, asker: Owner, group: CellGroup, cell: Cell) -> None:
        """Park a cell if it is its key's last and worth keeping. Otherwise destroy it."""
        # Preloaded packages would not fit in a parked cell.
        can_shrink = group.memory_mb > 2 * PARKED_MB and not group.release.manifest.preload
        is_last = not (group.size or group.parked or group.parking)
        if can_shrink and is_last and cell.calls and cell not in self._retiring:
            group.parking = True
            self._releasing_mb += group.memory_mb - PARKED_MB
            _in_background(partial(self._park_in_background, asker, group, cell))
        else:
            self._destroy(asker, cell, group.memory_mb)

    def _park_in_background(self, asker: Owner, group: CellGroup, cell: Cell) -> None:
        shrunk = self._launcher.resize(asker, cell, PARKED_MB)
        with self._lock:
            group.parking = False
            self._releasing_mb -= group.memory_mb - PARKED_MB
            if shrunk:
                group.parked = cell
                self._free_mb += group.memory_mb - PARKED_MB
            else:
                self._destroy(asker, cell, group.memory_mb)
            self._work_done()

    def _drop_parked(self, asker: Owner, group: CellGroup) -> None:
        if group.parked:
            self._destroy(asker, group.parked, PARKED_MB)
            group.parked = None

    def _start(self, group: CellGroup, replaces: Cell | None = None) -> None:
        """Start a cell, or wake the parked one. The caller has checked that there is room."""
        start = Start(group.owner, group.release)
        self._free_mb -= group.next_cell_mb
        group.starts.append(start)
        _in_background(partial(self._start_in_background, group, start, group.parked, replaces))
        group.parked = None

    def _start_in_background(self, group: CellGroup, start: Start, parked: Cell | None, replaces: Cell | None) -> None:
        outcome = self._wake_or_launch(start, parked)
        with self._lock:
            group.starts.remove(start)
            if parked and parked is not outcome:
                self._cells.discard(parked)
            if replaces and replaces in self._cells:
                self._replaced.add(replaces)
            if isinstance(outcome, SkillcellError):
                self._free_mb += group.memory_mb
                while group.waiters and not start.abandoned:
                    waiter = group.waiters.popleft()
                    waiter.error = SkillcellError.of(outcome.error)
                    waiter.woken.set()
            elif start.abandoned:
                self._destroy(group.owner, outcome, group.memory_mb)
            else:
                self._cells.add(outcome)
                group.idle.append(outcome)
                self._serve_waiters(group)
            self._work_done()

    def _wake_or_launch(self, start: Start, parked: Cell | None) -> Cell | SkillcellError:
        try:
            if parked:
                if self._launcher.resize(start.owner, parked, start.release.manifest.limits.memory_mb):
                    return parked
                self._launcher.destroy(start.owner, parked)
            return self._launcher.launch(start)
        except SkillcellError as error:
            return error
        except Exception:
            if not start.abandoned:
                log.exception("a cell failed to start")
            return SkillcellError("internal_error", "A cell failed to start.", "The worker's log has the cause.")

    def _destroy(self, asker: Owner, cell: Cell, memory_mb: int) -> None:
        for cells in (self._cells, self._retiring, self._replaced):
            cells.discard(cell)
        self._releasing_mb += memory_mb
        _in_background(partial(self._destroy_in_background, asker, cell, memory_mb))

    def _destroy_in_background(self, asker: Owner, cell: Cell, memory_mb: int) -> None:
        try:
            self._launcher.destroy(asker, cell)
        finally:
            with self._lock:
                self._releasing_mb -= memory_mb
                self._free_mb += memory_mb
                self._work_done()

    def _work_done(self) -> None:
        self._schedule()
        self._lock.notify_all()

    def expire(self, unwanted: Callable[[VerifiedRelease], bool]) -> None:
        """Destroy idle cells that have waited too long, or whose release is no longer wanted."""
        with self._lock:
            for key, group in list(self._groups.items()):
                idle_s = _CANDIDATE_IDLE_S if group.release.manifest.candidate else self._settings.cell_idle_s
                if unwanted(group.release):
                    idle_s = 0
                oldest = time.monotonic() - idle_s
                for cell in [one for one in group.idle if one.last_used <= oldest or one in self._replaced]:
                    group.idle.remove(cell)
                    self._destroy(group.owner, cell, group.memory_mb)
                if group.parked and group.parked.last_used <= oldest:
                    self._drop_parked(group.owner, group)
                if not (group.held_mb or group.waiters):
                    del self._groups[key]

    def container_ids(self) -> set[str]:
        with self._lock:
            return {cell.id for cell in self._cells}

    def cpu_users(self) -> list[CpuUser]:
        users = []
        with self._lock:
            for group in self._groups.values():
                booting = [start.container for start in group.starts if start.container]
                working = [cell.container for cell in group.busy] + booting
                resting = [cell.container for cell in (*group.idle, group.parked) if cell]
                users += [CpuUser(group.owner, container, working=True) for container in working]
                users += [CpuUser(group.owner, container, working=False) for container in resting]
        return users

    def close(self) -> None:
        with self._lock:
            self._closed = True
            groups = self._groups.values()
            for group in groups:
                for start in group.starts:
                    start.abandon()
            self._lock.wait_for(lambda: not any(one.starts or one.parking for one in groups), limits.ENGINE_S)
            self.expire(lambda _: True)
            # Removals take turns, so the deadline is for each and not for all.
            while self._releasing_mb and self._lock.wait(2 * limits.ENGINE_S):
                pass


def _in_background(work: Callable[[], None]) -> None:
    """Each piece of work has its own thread, because a shared queue would undo the launcher's fair order."""
    threading.Thread(target=work, name="cell", daemon=True).start()
