"""Starts containers on the Docker engine, and finds those that were abandoned."""

import time
from functools import partial
from typing import Any

import docker
from docker.errors import NotFound
from docker.utils import version_lt

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.docker_support import missing_limits
from skillcell_worker.cells.backend import MissingImageError
from skillcell_worker.cells.docker.container import DockerContainer, remove_container
from skillcell_worker.cells.docker.errors import engine_errors
from skillcell_worker.cells.docker.spec import OWNER_LABEL, container_spec
from skillcell_worker.cells.docker.stream import AttachStream

# The settings that are read back from a new container before it starts.
_VERIFIED_SETTINGS = ("Memory", "MemorySwap", "NanoCpus", "PidsLimit", "ReadonlyRootfs", "NetworkMode", "Runtime")
_DOCKER_23_API = "1.42"


def _unsafe(reason: str) -> SkillcellError:
    return SkillcellError(
        "unavailable",
        f"This Docker engine cannot hold a cell: {reason}.",
        "Enable the missing cgroup controller or seccomp. No call runs without its limits.",
    )


class DockerEngine:
    """A connection to an engine that can enforce a cell's limits. Its containers are labelled with `owner`."""

    def __init__(self, owner: str) -> None:
        self.owner = owner
        with engine_errors("be reached"):
            self.api = docker.from_env(timeout=limits.ENGINE_S, max_pool_size=32).api
            # docker-py attaches through this method, and gives it no timeout.
            self.api.post = partial(self.api.post, timeout=limits.ENGINE_S)  # type: ignore[method-assign]
        info = self.checked_info()
        self.cpus: int = info["NCPU"]
        self.memory_mb: int = info["MemTotal"] // limits.MB
        # When each container that is neither running nor in use was first seen so.
        self._idle_since: dict[str, float] = {}

    def checked_info(self) -> dict[str, Any]:
        """The engine's `docker info`. Raises if that lacks a limit that cells need."""
        with engine_errors("be reached"):
            info: dict[str, Any] = self.api.info()
        if missing := missing_limits(info):
            raise _unsafe("it enforces no " + " and no ".join(missing))
        return info

    def start(self, release: VerifiedRelease, image: str, runtime: str) -> DockerContainer:
        if runtime != "runc" and runtime not in self.checked_info()["Runtimes"]:
            message = f"The policy requires the runtime {runtime}, which this worker's engine lacks (rule runtime)."
            raise SkillcellError("forbidden", message, "The operator installs gVisor on every worker.", rule="runtime")
        spec = container_spec(release, image, self.owner, self.cpus, runtime)
        with engine_errors("start a cell"):
            try:
                created = self.api.create_container_from_config(spec)
            except NotFound as error:
                raise MissingImageError from error
            container_id: str = created["Id"]
            try:
                self._check_limits(container_id, spec, created.get("Warnings"))
                self._leave_network(container_id)
                attached = self.api.attach_socket(container_id, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
                self.api.start(container_id)
            except BaseException:
                self.remove(container_id)
                raise
        return DockerContainer(self.api, container_id, AttachStream(attached))

    def _check_limits(self, container_id: str, spec: dict[str, Any], warnings: list[str] | None) -> None:
        """An engine drops a limit that it cannot enforce, and only warns."""
        applied = self.api.inspect_container(container_id)["HostConfig"]
        if dropped := [key for key in _VERIFIED_SETTINGS if applied.get(key) != spec["HostConfig"][key]]:
            raise _unsafe(f"it dropped {', '.join(dropped)} ({' '.join(warnings or ())})")

    def _leave_network(self, container_id: str) -> None:
        """Before Docker 23, two containers that leave a network at once can deadlock the engine, even if it is `none`.

        A cell that leaves before it starts keeps its loopback and its hosts file, which NetworkDisabled would empty.
        """
        if version_lt(self.api.api_version, _DOCKER_23_API):
            self.api.disconnect_container_from_network(container_id, "none")

    def remove(self, container_id: str) -> None:
        remove_container(self.api, container_id)

    def abandoned(self, in_use: set[str]) -> list[str]:
        """The ids of the owner's containers that were created but never started, or have exited but were not removed.

        Another worker may be about to start one, so each must have been idle for longer than a request can take.
        """
        with engine_errors("list cells"):
            found = self.api.containers(all=True, filters={"label": f"{OWNER_LABEL}={self.owner}"})
        now = time.monotonic()
        idle = [one["Id"] for one in found if one["Id"] not in in_use and one["State"] != "running"]
        self._idle_since = {container_id: self._idle_since.get(container_id, now) for container_id in idle}
        return [container_id for container_id, since in self._idle_since.items() if now - since > limits.ENGINE_S]
