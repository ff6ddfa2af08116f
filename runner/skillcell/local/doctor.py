"""What a stack needs of this machine, and how to get what is missing."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

import docker

from skillcell import limits
from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.core.docker_support import missing_limits
from skillcell.home import Home
from skillcell.local import engine, state

_DISK_MB = 2048


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    detail: str
    fix: str = ""


def examine(home: Home) -> Iterator[Finding]:
    try:
        with engine.engine_errors():
            yield from _engine(engine.connect())
    except SkillcellError as error:
        yield Finding("docker", False, error.error.message, error.error.hint)
    yield from _home(home)
    if running := state.current(home):
        try:
            with Connection(running.url, home.token.read_text()) as connection:
                connection.request("GET", "/readyz")
            yield Finding("stack", True, f"ready at {running.url}")
        except SkillcellError as error:
            yield Finding("stack", False, error.error.message, f"See {home.logs}.")
    else:
        yield Finding("stack", True, "not running; `skillcell up --detach` starts it")


def _engine(client: docker.DockerClient) -> Iterator[Finding]:
    info = client.info()
    yield Finding("docker", True, f"engine {info['ServerVersion']}, {info['NCPU']} cores")
    if missing := missing_limits(info):
        fix = "Enable these cgroup controllers and seccomp. A rootless engine needs cgroup v2 with delegation."
        yield Finding("limits", False, f"the engine has no {', '.join(missing)}", fix)
    else:
        yield Finding("limits", True, "memory, swap, CPU, processes and seccomp are enforced")
    for role, need in engine.NEEDS.items():
        if name := engine.present(client, need):
            yield Finding(f"{role} image", True, name)
        else:
            fallback = "" if shutil.which("mmdebstrap") else " If none can be pulled, install mmdebstrap first."
            yield Finding(f"{role} image", False, f"{need.pulled} is not here", f"Run `skillcell prepare`.{fallback}")


def _home(home: Home) -> Iterator[Finding]:
    nearest = next(path for path in (home.path, *home.path.parents) if path.exists())
    free = shutil.disk_usage(nearest).free // limits.MB
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        yield Finding("home", False, f"{nearest} is not a writable folder", "Set SKILLCELL_HOME to one that is.")
    elif free < _DISK_MB:
        yield Finding("home", False, f"{home.path} has {free} MB free", f"Free {_DISK_MB} MB, or set SKILLCELL_HOME.")
    else:
        yield Finding("home", True, f"{home.path}, {free // 1024} GB free")
    private = (home.token, home.key, *home.path.glob("*/settings.json"))
    for path in (one for one in private if one.exists() and one.stat().st_mode & 0o077):
        yield Finding("keys", False, f"others can read {path}", f"chmod 600 {path}")
