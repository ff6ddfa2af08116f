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
class MachineCheck:
    """The result of one check, and what to do if it failed."""

    check: str
    ok: bool
    detail: str
    fix: str = ""


def examine(home: Home) -> Iterator[MachineCheck]:
    try:
        with engine.engine_errors():
            yield from _examine_engine(engine.connect())
    except SkillcellError as error:
        yield MachineCheck("docker", False, error.error.message, error.error.hint)
    yield from _examine_home(home)
    if running := state.current(home):
        try:
            with Connection(running.url, home.token.read_text()) as connection:
                connection.request("GET", "/readyz")
            yield MachineCheck("stack", True, f"ready at {running.url}")
        except SkillcellError as error:
            yield MachineCheck("stack", False, error.error.message, f"See {home.logs}.")
    else:
        yield MachineCheck("stack", True, "not running; `skillcell up --detach` starts it")


def _examine_engine(client: docker.DockerClient) -> Iterator[MachineCheck]:
    info = client.info()
    yield MachineCheck("docker", True, f"engine {info['ServerVersion']}, {info['NCPU']} cores")
    if missing := missing_limits(info):
        fix = "Enable these cgroup controllers and seccomp. A rootless engine needs cgroup v2 with delegation."
        yield MachineCheck("limits", False, f"the engine has no {', '.join(missing)}", fix)
    else:
        yield MachineCheck("limits", True, "memory, swap, CPU, processes and seccomp are enforced")
    for role, required in engine.REQUIRED_IMAGES.items():
        if name := engine.find_image(client, required):
            yield MachineCheck(f"{role} image", True, name)
        else:
            fix = "Run `skillcell prepare`."
            if not shutil.which("mmdebstrap"):
                fix += " If none can be pulled, install mmdebstrap first."
            yield MachineCheck(f"{role} image", False, f"{required.name_to_pull} is not here", fix)


def _examine_home(home: Home) -> Iterator[MachineCheck]:
    nearest = next(path for path in (home.path, *home.path.parents) if path.exists())
    free = shutil.disk_usage(nearest).free // limits.MB
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        yield MachineCheck("home", False, f"{nearest} is not a writable folder", "Set SKILLCELL_HOME to one that is.")
    elif free < _DISK_MB:
        yield MachineCheck(
            "home", False, f"{home.path} has {free} MB free", f"Free {_DISK_MB} MB, or set SKILLCELL_HOME."
        )
    else:
        yield MachineCheck("home", True, f"{home.path}, {free // 1024} GB free")
    private = (home.token, home.key, *home.path.glob("*/settings.json"))
    for path in private:
        if path.exists() and path.stat().st_mode & 0o077:
            yield MachineCheck("keys", False, f"others can read {path}", f"chmod 600 {path}")
