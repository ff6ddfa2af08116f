"""The cell's counters, which tell why a call died."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

# Among the fields of /proc/PID/stat that follow the name.
_OWN_TICKS, _CHILDREN_TICKS, _THREADS = slice(11, 13), slice(13, 15), 17


class _Counter:
    """One number in a cgroup file. The file stays open, because some counters are read after every call.

    Each source is a path, the word before the number, and a factor. The first source that exists is used.
    """

    def __init__(self, *sources: tuple[str, bytes, float]) -> None:
        self._fd: int | None = None
        for path, key, factor in sources:
            try:
                self._fd = os.open("/sys/fs/cgroup/" + path, os.O_RDONLY)
            except OSError:
                continue
            self._key = key
            self._factor = factor
            break

    def __call__(self) -> float:
        if self._fd is None:
            return 0
        try:
            words = os.pread(self._fd, 1024, 0).split()
            position = words.index(self._key) + 1 if self._key else 0
            return int(words[position]) * self._factor
        except ValueError:
            return 0


class Meters:
    """Counts the cell's out-of-memory kills, refused forks and CPU time, from its cgroup (v2, or else v1)."""

    refused_forks: "Callable[[], float]"
    cpu_seconds: "Callable[[], float]"

    def __init__(self) -> None:
        self.oom_kills = _Counter(("memory.events", b"oom_kill", 1), ("memory/memory.oom_control", b"oom_kill", 1))
        self.refused_forks = _Counter(("pids.events", b"max", 1), ("pids/pids.events", b"max", 1))
        self.cpu_seconds = _Counter(("cpu.stat", b"usage_usec", 1e-6), ("cpuacct/cpuacct.usage", b"", 1e-9))

    def before_kill(self, pid: int) -> None:
        """Look at a failed call's processes while they still exist. A cgroup's counters need no such look."""


class GvisorMeters(Meters):
    """gVisor shows no cgroup, so these come from /proc. Running out of memory ends the whole cell there."""

    def __init__(self, processes: int) -> None:
        super().__init__()
        self._processes = processes
        self._at_limit = False
        self.refused_forks = lambda: self._at_limit
        self.cpu_seconds = _cpu_seconds

    def before_kill(self, pid: int) -> None:
        others = sum(max(int(fields[_THREADS]), 1) for one, fields in _processes() if one not in (1, pid))
        self._at_limit = others + 1 >= self._processes


def _cpu_seconds() -> float:
    ticks = 0
    for pid, fields in _processes():
        ticks += sum(map(int, fields[_CHILDREN_TICKS]))
        if pid != 1:
            ticks += sum(map(int, fields[_OWN_TICKS]))
    return ticks / os.sysconf("SC_CLK_TCK")


def _processes() -> "Iterator[tuple[int, list[bytes]]]":
    # Parents first, so that a child that is reaped meanwhile is not counted twice.
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdigit()):
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                fields = stat.read().rpartition(b")")[2].split()
        except OSError:
            continue  # It has gone.
        if fields:
            yield pid, fields
