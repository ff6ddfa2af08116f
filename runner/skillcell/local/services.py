"""The processes and containers of a local stack, behind one interface."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import docker
import requests
from docker.errors import DockerException
from docker.models.containers import Container

from skillcell.home import Home
from skillcell.local.provision import MOUNT

HOME_LABEL = "dev.skillcell.home"
STOP_S = 45


class Service(Protocol):
    """One part of the stack that `skillcell up` starts, watches and stops."""

    role: str

    def start(self) -> int:
        """Start it, or start it again, and return its pid."""

    def wait(self) -> None:
        """Block until it has exited."""

    def stop(self) -> None: ...

    def log_tail(self) -> str:
        """The last thing that it logged, which usually says why it exited."""


class ProcessService:
    """A dispatcher or a worker, in a child process that logs to a file in the home."""

    def __init__(self, role: str, module: str, state: Path, log: Path, environment: dict[str, str]) -> None:
        self.role = role
        self._log = log
        self._command = [sys.executable, "-P", "-m", module, str(state)]
        self._environment = os.environ | environment
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> int:
        with self._log.open("ab") as log:
            # Its own session keeps Ctrl-C from reaching it, so that `up` can stop the services in order.
            self._child = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._environment,
                start_new_session=True,
            )
        return self._child.pid

    def wait(self) -> None:
        if self._child:
            self._child.wait()

    def stop(self) -> None:
        if self._child:
            self._child.terminate()
            try:
                self._child.wait(STOP_S)
            except subprocess.TimeoutExpired:
                self._child.kill()

    def log_tail(self) -> str:
        return "".join(self._log.read_text(errors="replace").strip().splitlines()[-1:])


class ContainerService:
    """Redis or the registry, in a container that keeps its files in the home."""

    def __init__(self, role: str, engine: docker.DockerClient, home: Home, image: str, port: int) -> None:
        self.role = role
        self._engine = engine
        self._home = home
        self._image = image
        self._port = port
        self._container: Container | None = None
        self.environment: dict[str, str] = {}

    def start(self) -> int:
        self.stop()
        info = self._engine.info()
        rootless = any("rootless" in option for option in info["SecurityOptions"] or ())
        # Where the engine can share the host's network, Redis commands need not pass through Docker's proxy.
        network: dict[str, Any]
        if sys.platform == "linux" and not rootless and "Docker Desktop" not in info["OperatingSystem"]:
            address = "127.0.0.1"
            network = {"network_mode": "host"}
        else:
            address = "0.0.0.0"
            network = {"ports": {f"{self._port}/tcp": ("127.0.0.1", self._port)}}
        commands = {
            "redis": f"redis-server {MOUNT}/redis.conf --bind {address} --port {self._port}",
            "registry": f"registry serve {MOUNT}/config.yml",
        }
        self._container = self._engine.containers.create(
            self._image,
            entrypoint=["sh", "-c", f"umask 077 && exec {commands[self.role]}"],
            environment={"REGISTRY_HTTP_ADDR": f"{address}:{self._port}", **self.environment},
            user="0" if rootless else f"{os.getuid()}:{os.getgid()}",
            mounts=[docker.types.Mount(MOUNT, str(self._home.path / self.role), "bind")],
            labels={HOME_LABEL: str(self._home.path)},
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            read_only=True,
            use_config_proxy=False,
            **network,
        )
        self._container.start()
        self._container.reload()
        return int(self._container.attrs["State"]["Pid"])

    def wait(self) -> None:
        with suppress(DockerException, requests.RequestException):
            if self._container:
                self._container.wait()

    def stop(self) -> None:
        with suppress(DockerException, requests.RequestException):
            if self._container:
                self._container.stop(timeout=STOP_S)
                self._container.remove(force=True, v=True)

    def log_tail(self) -> str:
        with suppress(DockerException, requests.RequestException):
            if self._container:
                return self._container.logs(tail=3).decode(errors="replace").strip()
        return ""
