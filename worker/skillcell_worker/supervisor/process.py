"""A call's own process. It is as untrusted as the skill that it imports."""

import os
import site
import sys

from . import codec, function, scratch, script, transfer, wire
from .preload import Preloaded
from .setup import Setup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The descriptors of its pipes to the supervisor.
INPUT, SIGNALS, RESULT = 3, 4, 5


def serve(setup: Setup, preloaded: Preloaded) -> None:
    """Import the skill, wait for one request and answer it."""
    pid = os.getpid()
    if setup.environment:
        os.environ.update(setup.environment)
    if setup.certificates:
        with open(scratch.CERTIFICATES, "w") as file:
            file.write(setup.certificates)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # Python reseeds after a fork; NumPy does not.
    if preloaded.starts_pythons:
        _write_library(setup.library)
    for folder in preloaded.pth_folders:
        site.addsitedir(folder)
    sys.path.insert(0, setup.skill_dir)
    if preloaded.code is None:
        # The pipe stays open across an exec, so that the supervisor learns of the program's exit at once.
        os.set_inheritable(SIGNALS, True)
        script.run(setup, _await_request()["input"]["args"], preloaded.has_packages)
        return
    script.forget_shadowed(setup)
    skill = function.FunctionRunner(setup.skill_dir, preloaded.library)
    skill.load(preloaded.code)
    _exit_if_forked(pid)
    succeeded, answer = skill.answer(_await_request())
    _exit_if_forked(pid)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:
            continue  # The skill closed or replaced it.
    unsent = memoryview(answer)
    while unsent:
        unsent = unsent[os.write(RESULT, unsent) :]
    if succeeded:
        os.write(SIGNALS, wire.FINISHED)


def _await_request() -> "dict[str, Any]":
    os.write(SIGNALS, wire.READY)
    (length,) = wire.LENGTH.unpack(_read(wire.LENGTH.size))
    request: dict[str, Any] = codec.loads(_read(length))
    if traceparent := request.get("traceparent"):
        os.environ["TRACEPARENT"] = traceparent
    if request.get("files"):
        transfer.receive(request["files"], INPUT)
    return request


def _read(length: int) -> bytes:
    parts = []
    while length and (part := os.read(INPUT, min(length, wire.CHUNK))):
        parts.append(part)
        length -= len(part)
    return b"".join(parts)


def _exit_if_forked(pid: int) -> None:
    """A fork that the skill made must not answer as well."""
    if os.getpid() != pid:
        os._exit(0)


def _write_library(source: str) -> None:
    """A Python that the skill starts finds `skillcell.skill` only as a file."""
    folder = f"{scratch.HOME}/.library"
    os.makedirs(f"{folder}/skillcell")
    with open(f"{folder}/skillcell/skill.py", "w") as file:
        file.write(source)
    sys.path.append(folder)
    os.environ["PYTHONPATH"] += f":{folder}"
