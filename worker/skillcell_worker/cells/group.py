"""The cells of one tenant, agent and release, and the calls that wait for them. The pool's lock guards all of it."""

import statistics
import threading
import time
from collections import deque
from dataclasses import dataclass, field

from skillcell.contract import SkillcellError
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell_worker.cells.cell import Cell
from skillcell_worker.cells.launcher import Start
from skillcell_worker.sharing import Owner

# The owner and the release's digest. A cell serves only one key.
CellKey = tuple[Owner, str]

PARKED_MB = 32
# About the time that a start takes. A call that will have a cell sooner than this gains nothing from a new one.
SOON_S = 0.25
# About the least time that passes between two calls of one worker. A skill that takes ten times this can keep ten
# more cells busy.
_CALL_SPACING_S = 0.002
_TIMED_CALLS = 15


@dataclass(eq=False)
class Waiter:
    """A call that waits for a cell. It is woken with a cell or with an error."""

    group: "CellGroup"
    since: float = field(default_factory=time.monotonic)
    woken: threading.Event = field(default_factory=threading.Event)
    cell: Cell | None = None
    error: SkillcellError | None = None


@dataclass(eq=False)
class CellGroup:
    """The cells of one key."""

    owner: Owner
    release: VerifiedRelease
    idle: deque[Cell] = field(default_factory=deque)
    # The cells that are lent out, each with the time since when.
    busy: dict[Cell, float] = field(default_factory=dict)
    starts: list[Start] = field(default_factory=list)
    parked: Cell | None = None
    # Whether one of its cells is being parked.
    parking: bool = False
    waiters: deque[Waiter] = field(default_factory=deque)
    # How long the skill took in its latest calls.
    recent_s: deque[float] = field(default_factory=lambda: deque(maxlen=_TIMED_CALLS))

    @property
    def memory_mb(self) -> int:
        return self.release.manifest.limits.memory_mb

    @property
    def size(self) -> int:
        """How many cells it has or is about to have, apart from a parked one."""
        return len(self.idle) + len(self.busy) + len(self.starts)

    @property
    def held_mb(self) -> int:
        parked_mb = PARKED_MB if self.parked or self.parking else 0
        return self.size * self.memory_mb + parked_mb

    @property
    def next_cell_mb(self) -> int:
        """The free memory that one more cell takes. A parked cell has some of it already."""
        return self.memory_mb - PARKED_MB if self.parked else self.memory_mb

    @property
    def usual_s(self) -> float:
        return statistics.median(self.recent_s) if self.recent_s else 0

    def cells_wanted(self, few: int) -> int:
        """How many more cells to start now. Any skill may have a `few`, and more only if its calls take long."""
        if self.parking:
            return 0
        now = time.monotonic()
        long_calls = sum(now - since > SOON_S for since in self.busy.values())
        # Each long call makes way for two more, so the cells of a skill that sleeps double until every call has one.
        useful = few + int(self.usual_s / _CALL_SPACING_S) + 2 * long_calls
        return min(len(self.waiters) - len(self.starts), useful - self.size, few - len(self.starts))
