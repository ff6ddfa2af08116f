"""Whether a Docker engine can hold a cell. A worker and `skillcell doctor` both ask."""

from typing import Any


def missing_limits(engine_info: dict[str, Any]) -> list[str]:
    """The limits that a cell needs and that the engine, by its `docker info`, cannot enforce."""
    needed = {"MemoryLimit": "memory", "SwapLimit": "swap", "CpuCfsQuota": "CPU", "PidsLimit": "process"}
    missing = [f"{word} limits" for key, word in needed.items() if not engine_info.get(key)]
    options = engine_info.get("SecurityOptions") or ()
    if not any("name=seccomp" in option and "unconfined" not in option for option in options):
        missing.append("seccomp profile")
    return missing
