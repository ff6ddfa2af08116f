"""The cell's cgroup counters, which tell why a call died. Each has a v2 and a v1 form."""

import os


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
    def __init__(self) -> None:
        self.oom_kills = _Counter(("memory.events", b"oom_kill", 1), ("memory/memory.oom_control", b"oom_kill", 1))
        self.refused_forks = _Counter(("pids.events", b"max", 1), ("pids/pids.events", b"max", 1))
        self.cpu_seconds = _Counter(("cpu.stat", b"usage_usec", 1e-6), ("cpuacct/cpuacct.usage", b"", 1e-9))
