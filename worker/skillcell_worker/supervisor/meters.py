"""The cell's cgroup counters, which tell why a call died. Each has a v2 and a v1 form."""

_ROOT = "/sys/fs/cgroup/"


def _read(*sources: tuple[str, str]) -> int:
    for path, key in sources:
        try:
            with open(_ROOT + path) as file:
                words = file.read().split()
            return int(words[words.index(key) + 1] if key else words[0])
        except (OSError, ValueError):
            continue
    return 0


def oom_kills() -> int:
    return _read(("memory.events", "oom_kill"), ("memory/memory.oom_control", "oom_kill"))


def refused_forks() -> int:
    return _read(("pids.events", "max"), ("pids/pids.events", "max"))


def cpu_seconds() -> float:
    return _read(("cpu.stat", "usage_usec")) / 1e6 or _read(("cpuacct/cpuacct.usage", "")) / 1e9
