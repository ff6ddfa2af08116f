"""The files in which a running stack records itself, by which other commands find it and stop it."""

import socket
from contextlib import suppress
from typing import Literal

import psutil
from filelock import FileLock, Timeout
from pydantic import BaseModel

from skillcell.contract import SkillcellError
from skillcell.home import Home, write_private
from skillcell.local import engine
from skillcell.local.services import HOME_LABEL, STOP_S

_USUAL_PORT = 8750


class ProcessRecord(BaseModel):
    """One process of a stack."""

    role: str
    pid: int
    # The start time tells this process from a later one that reuses its pid. A container's process has none, and is
    # stopped through Docker.
    started: float | None = None

    @classmethod
    def of(cls, role: str, pid: int, on_host: bool) -> "ProcessRecord":
        return cls(role=role, pid=pid, started=psutil.Process(pid).create_time() if on_host else None)

    def process(self) -> psutil.Process | None:
        """The process, if it is still alive."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if self.started and abs(process.create_time() - self.started) < 2 and process.status() != "zombie":
                return process
        return None


class StackState(BaseModel):
    """The address and processes of a stack. Its file exists while the stack runs, or after `up` was killed."""

    format: Literal[1] = 1
    url: str
    ready: bool = False
    processes: list[ProcessRecord] = []

    def save(self, home: Home) -> None:
        write_private(home.stack, self.model_dump_json())


class Ports(BaseModel):
    """The ports of a stack. They are kept between runs, so that addresses and image names stay the same."""

    format: Literal[1] = 1
    dispatcher: int = _USUAL_PORT
    redis: int = 0
    registry: int = 0

    @classmethod
    def choose(cls, home: Home, wanted: int | None) -> "Ports":
        path = home.path / "ports.json"
        last = cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        if wanted and _free_port(wanted) != wanted:
            hint = "Stop what listens there, or choose another with --port."
            raise SkillcellError("conflict", f"Port {wanted} on 127.0.0.1 is in use, or needs root.", hint)
        ports = cls(
            dispatcher=wanted or _free_port(last.dispatcher),
            redis=_free_port(last.redis),
            registry=_free_port(last.registry),
        )
        write_private(path, ports.model_dump_json())
        return ports


def _free_port(preferred: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", preferred)) as listener:
            return int(listener.getsockname()[1])
    except OSError:
        if not preferred:
            raise
        return _free_port(0)


def lock(home: Home) -> FileLock:
    return FileLock(home.path / "stack.lock", timeout=0, mode=0o600)


def _stored(home: Home) -> StackState | None:
    try:
        return StackState.model_validate_json(home.stack.read_bytes())
    except FileNotFoundError:
        return None


def current(home: Home) -> StackState | None:
    """The state of the stack that runs from this home, if one does."""
    state = _stored(home)
    if state and any(one.role == "up" and one.process() for one in state.processes):
        return state
    return None


def down(home: Home) -> bool:
    """Stops the stack, or what is left of one. Returns whether there was any."""
    state = _stored(home)
    if state is None:
        return False
    _end([one for one in state.processes if one.role == "up"], 3 * STOP_S)
    try:
        with lock(home):
            clear(home)
    except Timeout as error:
        raise SkillcellError("conflict", f"A stack is starting from {home.path}.", "Try again shortly.") from error
    return True


def clear(home: Home) -> None:
    """Removes what a killed `up` left running. The caller holds the lock."""
    if state := _stored(home):
        _end([one for one in state.processes if one.role != "up"], STOP_S)
        with engine.engine_errors():
            filters = {"label": f"{HOME_LABEL}={home.path}"}
            for container in engine.connect().containers.list(all=True, filters=dict(filters), ignore_removed=True):
                container.stop(timeout=STOP_S)
                container.remove(force=True, v=True)
        home.stack.unlink()


def _end(records: list[ProcessRecord], seconds: float) -> None:
    """Ask each process to stop, and kill it if it is still alive after `seconds`."""
    for record in records:
        if process := record.process():
            with suppress(psutil.NoSuchProcess):
                process.terminate()
                # One long wait would not do: an orphan that nobody reaps stays a zombie, which psutil waits for.
                for _ in range(int(seconds * 10)):
                    with suppress(psutil.TimeoutExpired):
                        process.wait(0.1)
                    if not record.process():
                        break
                else:
                    process.kill()
