"""The newest point of the ledger that a service has seen. It is kept on its own disk, out of Redis's reach."""

from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic_core import from_json

from skillcell.contract.strict import Strict, read_stored
from skillcell.core.ledger.formats import START, Point
from skillcell.home import write_private


class _StoredFloor(Strict):
    format: Literal[1] = 1
    version: int
    head: str


class Floor:
    """`ledger-floor.json` in a state folder. It only ever rises."""

    def __init__(self, state: Path) -> None:
        self._file = state / "ledger-floor.json"
        self.point = self._read()

    def _read(self) -> Point:
        if not self._file.exists():
            return START
        stored = read_stored(_StoredFloor, from_json(self._file.read_bytes()))
        return Point(stored.version, stored.head)

    def raise_to(self, point: Point) -> None:
        if point.version <= self.point.version:
            return
        # Several workers may share one state folder, and another may be further on.
        with FileLock(self._file.with_suffix(".lock"), mode=0o600):
            if point.version > self._read().version:
                write_private(self._file, _StoredFloor(version=point.version, head=point.head).model_dump_json())
        self.point = point
