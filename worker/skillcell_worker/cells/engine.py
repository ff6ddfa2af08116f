"""The worker's use of the Docker engine. Every request has a deadline."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any

import docker
import requests
from docker.errors import APIError, DockerException, NotFound
from docker.utils import version_lt

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.docker_support import missing_limits
from skillcell_worker.cells.spec import OWNER_LABEL

_KEPT = ("Memory", "MemorySwap", "NanoCpus", "PidsLimit", "ReadonlyRootfs", "NetworkMode", "Runtime")
_DOCKER_23 = "1.42"


class MissingImageError(Exception):
    pass


@contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, requests.RequestException, OSError) as error:
        reason = error.explanation if isinstance(error, APIError) else error
        raise SkillcellError(
            "unavailable",
            f"The Docker engine could not {doing}: {reason}",
            "Run `skillcell doctor` where the worker runs.",
        ) from error


def _unsafe(reason: str) -> SkillcellError:
    return SkillcellError(
        "unavailable",
        f"This Docker engine cannot hold a cell: {reason}.",
        "Enable the missing cgroup controller or seccomp. No call runs without its limits.",
    )


class Engine:
    def __init__(self, owner: str) -> None:
        self.owner = owner
        with engine_errors("be reached"):
            self.api = docker.from_env(timeout=limits.ENGINE_S, max_pool_size=32).api
            # docker-py attaches through this method, and gives it no timeout.
            self.api.post = partial(self.api.post, timeout=limits.ENGINE_S)  # type: ignore[method-assign]
        info = self.check()
        self.cpus: int = info["NCPU"]
        self.memory_mb: int = info["MemTotal"] // limits.MB
        self._idle_since: dict[str, float] = {}

    def check(self) -> dict[str, Any]:
        with engine_errors("be reached"):
            info: dict[str, Any] = self.api.info()
        if missing := missing_limits(info):
            raise _unsafe("it enforces no " + " and no ".join(missing))
        return info

    def start(self, spec: dict[str, Any]) -> tuple[str, socket.socket, object]:
        """Returns the container's id, its attach stream, and what must be kept for the stream to stay open."""
        runtime = spec["HostConfig"]["Runtime"]
        if runtime != "runc" and runtime not in self.check()["Runtimes"]:
            message = f"The policy requires the runtime {runtime}, which this worker's engine lacks (rule runtime)."
            raise SkillcellError("forbidden", message, "The operator installs gVisor on every worker.", rule="runtime")
        with engine_errors("start a cell"):
            try:
                created = self.api.create_container_from_config(spec)
            except NotFound as error:
                raise MissingImageError from error
            container: str = created["Id"]
            try:
                self._check_limits(container, spec, created.get("Warnings"))
                self._leave_network(container)
                attached: Any = self.api.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
                self.api.start(container)
            except BaseException:
                self.remove(container)
                raise
        return container, getattr(attached, "_sock", attached), attached

    def _check_limits(self, container: str, spec: dict[str, Any], warnings: list[str] | None) -> None:
        """An engine drops a limit that it cannot enforce, and only warns."""
        applied = self.api.inspect_container(container)["HostConfig"]
        if dropped := [key for key in _KEPT if applied.get(key) != spec["HostConfig"][key]]:
            raise _unsafe(f"it dropped {', '.join(dropped)} ({' '.join(warnings or ())})")

    def _leave_network(self, container: str) -> None:
        """Before Docker 23, two containers that leave a network at once can deadlock the engine, even if it is `none`.

        A cell that leaves before it starts keeps its loopback and its hosts file, which NetworkDisabled would empty.
        """
        if version_lt(self.api.api_version, _DOCKER_23):
            self.api.disconnect_container_from_network(container, "none")

    def limit_memory(self, container: str, memory_mb: int) -> bool:
        """False if the engine cannot, such as when the cell holds more than that."""
        with suppress(DockerException, requests.RequestException):
            size = memory_mb * limits.MB
            return not self.api.update_container(container, mem_limit=size, memswap_limit=size).get("Warnings")
        return False

    def remove(self, container: str) -> None:
        # One that cannot be removed now falls to the sweep.
        with suppress(DockerException, requests.RequestException):
            self.api.remove_container(container, force=True, v=True)

    def ran_out_of_memory(self, container: str) -> bool:
        """For a container that is already gone, only the engine's events still say so."""
        with suppress(DockerException, requests.RequestException):
            # The wait ends when the engine has seen the exit, and so has logged what led to it.
            with suppress(NotFound):
                self.api.wait(container, timeout=limits.GRACE_S)
            # By the engine's clock, in the only form that it takes.
            now = f"{datetime.fromisoformat(self.api.info()['SystemTime']).timestamp():.6f}"
            query = {"since": "1", "until": now, "filters": f'{{"container":["{container}"],"event":["oom"]}}'}
            events = self.api.get(f"{self.api.base_url}/events", params=query, timeout=limits.GRACE_S)
            return events.ok and bool(events.content)
        return False

    def strays(self, known: set[str]) -> list[str]:
        """This installation's containers that no stream holds: made, but never started or never removed."""
        with engine_errors("list cells"):
            found = self.api.containers(all=True, filters={"label": f"{OWNER_LABEL}={self.owner}"})
        now = time.monotonic()
        idle = (one["Id"] for one in found if one["Id"] not in known and one["State"] != "running")
        # Another worker may be about to start one.
        self._idle_since = {container: self._idle_since.get(container, now) for container in idle}
        return [container for container, since in self._idle_since.items() if now - since > limits.ENGINE_S]
