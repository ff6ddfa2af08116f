"""The cell's counters, which tell why a call died."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

# Among the fields of /proc/PID/stat that follow the name.
_OWN_TICKS, _CHILDREN_TICKS, _THREADS = slice(11, 13), slice(13, 15), 17


class _Counter:
    """Keeps its file open, because some are read after every call."""

    def __init__(self, *sources: tuple[str, bytes, float]) -> None:
        self._fd: int | None = None
        for path, key, unit in sources:
            try:
                self._fd = os.open("/sys/fs/cgroup/" + path, os.O_RDONLY)
            except OSError:
                continue
            self._key, self._unit = key, unit
            break

    def __call__(self) -> float:
        if self._fd is None:
            return 0
        try:
            words = os.pread(self._fd, 1024, 0).split()
            return int(words[words.index(self._key) + 1 if self._key else 0]) * self._unit
        except ValueError:
            return 0


class Meters:
    """From the cgroup. Each has a v2 and a v1 form."""

    refused_forks: "Callable[[], float]"
    cpu_seconds: "Callable[[], float]"

    def __init__(self) -> None:
        self.oom_kills = _Counter(("memory.events", b"oom_kill", 1), ("memory/memory.oom_control", b"oom_kill", 1))
        self.refused_forks = _Counter(("pids.events", b"max", 1), ("pids/pids.events", b"max", 1))
        self.cpu_seconds = _Counter(("cpu.stat", b"usage_usec", 1e-6), ("cpuacct/cpuacct.usage", b"", 1e-9))

    def before_kill(self, pid: int) -> None:
        """The call in this process has failed, and what it started is still there."""


class GvisorMeters(Meters):
    """gVisor shows no cgroup, so these come from /proc. Running out of memory ends the cell, and the engine tells."""

    def __init__(self, processes: int) -> None:
        super().__init__()
        self._processes, self._at_limit = processes, False
        self.refused_forks, self.cpu_seconds = lambda: self._at_limit, _cpu_seconds

    def before_kill(self, pid: int) -> None:
        others = sum(max(int(fields[_THREADS]), 1) for one, fields in _processes() if one not in (1, pid))
        self._at_limit = others + 1 >= self._processes


def _cpu_seconds() -> float:
    ticks = 0
    for pid, fields in _processes():
        ticks += sum(map(int, fields[_CHILDREN_TICKS] + (fields[_OWN_TICKS] if pid != 1 else [])))
    return ticks / os.sysconf("SC_CLK_TCK")


def _processes() -> "Iterator[tuple[int, list[bytes]]]":
    # Parents first, so that a child that is collected meanwhile is not counted twice.
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdigit()):
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                fields = stat.read().rpartition(b")")[2].split()
        except OSError:
            continue  # It has gone.
        if fields:
            yield pid, fields
