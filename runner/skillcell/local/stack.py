"""`skillcell up`: starts the services, and restarts any that dies."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import redis
from filelock import Timeout

from skillcell import limits
from skillcell.client.connection import Connection
from skillcell.contract import Error, SkillcellError
from skillcell.contract.errors import shorten
from skillcell.core import settings
from skillcell.core.registry.client import http_client
from skillcell.home import Home
from skillcell.local import engine, state
from skillcell.local.provision import provision
from skillcell.local.services import ContainerService, ProcessService, Service
from skillcell.local.state import Ports, ProcessRecord, StackState
from skillcell.publish import bases
from skillcell.publish.access import RegistryAccess

_READY_S = 120
_LOG_BYTES = 50 * limits.MB

Progress = Callable[[str], None]


class Stack:
    """Supervises the services of one home for as long as `skillcell up` runs."""

    def __init__(self, home: Home, port: int | None, workers: int, progress: Progress) -> None:
        self._home = home
        self._port = port
        self._workers = workers
        self._progress = progress
        self._engine = engine.connect()
        self._stop = threading.Event()
        # Taken to start a service or to save the state, so that nothing starts once the stack is stopping.
        self._changing = threading.Lock()
        self._running: dict[Service, ProcessRecord] = {}
        # A service that exited before the stack was ready.
        self._failed: Service | None = None
        self._state = StackState(url="")

    def run(self, on_ready: Callable[[StackState], None]) -> None:
        """Serves until SIGTERM or Ctrl-C."""
        home = self._home
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            lock = state.lock(home).acquire()
        except Timeout as error:
            raise SkillcellError(
                "conflict", f"A stack already runs from {home.path}.", "See `skillcell status`."
            ) from error
        with lock:
            state.clear(home)
            ports = Ports.choose(home, self._port)
            images = engine.prepare(self._engine, self._progress)
            provision(home)
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                signal.signal(number, lambda *_: self._stop.set())
            try:
                with engine.engine_errors():
                    self._start_all(ports, images)
                on_ready(self._state)
                while not self._stop.wait(5):
                    self._rotate_logs()
            finally:
                self._stop_all()

    def _start_all(self, ports: Ports, images: dict[str, str]) -> None:
        home = self._home
        url = f"http://127.0.0.1:{ports.dispatcher}"
        home.logs.mkdir(mode=0o700, exist_ok=True)
        self._state.url = url
        environment = {
            "SKILLCELL_HOST": "127.0.0.1",
            "SKILLCELL_PORT": str(ports.dispatcher),
            "SKILLCELL_REDIS_URL": f"redis://127.0.0.1:{ports.redis}",
            "SKILLCELL_REGISTRY_URL": f"http://127.0.0.1:{ports.registry}",
            "SKILLCELL_REGISTRY_TOKEN_URL": f"{url}/v1/registry/token",
        }
        self._progress("starting Redis, the registry, the dispatcher and workers")
        registry = ContainerService("registry", self._engine, home, images["registry"], ports.registry)
        registry.environment["REGISTRY_AUTH_TOKEN_REALM"] = environment["SKILLCELL_REGISTRY_TOKEN_URL"]
        self._launch(ContainerService("redis", self._engine, home, images["redis"], ports.redis))
        self._launch(registry)
        password = json.loads((home.dispatcher / settings.FILE).read_bytes())["redis_password"]
        with redis.Redis.from_url(environment["SKILLCELL_REDIS_URL"], password=password) as probe:
            self._await("Redis", probe.ping)
        log = home.logs / "dispatcher.log"
        self._launch(ProcessService("dispatcher", "skillcell.dispatcher.main", home.dispatcher, log, environment))
        with Connection(url, home.token.read_text()) as connection, http_client(url) as plain:
            self._await("The registry", lambda: plain.get(f"{environment['SKILLCELL_REGISTRY_URL']}/v2/"))
            self._await("The dispatcher", lambda: connection.request("GET", "/healthz"))
            # A worker needs the dispatcher to reach the registry. If it started first, then during a long migration the
            # calls that are queued would use up their attempts.
            log = home.logs / "worker.log"
            for _ in range(self._workers):
                self._launch(ProcessService("worker", "skillcell_worker.main", home.worker, log, environment))
            access = RegistryAccess(connection)
            if "python" not in access.site.bases:
                self._progress("pushing the base image to the registry")
                bases.add(connection, access, self._engine, "python", images["python"])
            if self._workers:
                self._await("A worker", lambda: connection.request("GET", "/readyz"))
        with self._changing:
            self._state.ready = True
            self._save()

    def _await(self, what: str, probe: Callable[[], object]) -> None:
        """Call `probe` until it no longer raises."""
        deadline = time.monotonic() + _READY_S
        while not self._stop.is_set() and time.monotonic() < deadline:
            if self._failed:
                message = f"The {self._failed.role} stopped: {shorten(self._failed.log_tail(), 800)}"
                raise SkillcellError("unavailable", message, f"Run `skillcell doctor`, or see {self._home.logs}.")
            with suppress(Exception):
                probe()
                return
            time.sleep(0.03)
        raise SkillcellError("unavailable", f"{what} did not get ready.", f"See {self._home.logs}.")

    def _launch(self, service: Service) -> None:
        self._start(service)
        threading.Thread(target=self._restart_when_it_dies, args=(service,), daemon=True).start()

    def _start(self, service: Service) -> None:
        with self._changing:
            if not self._stop.is_set():
                # Listed first, so that a container that fails to start is still removed.
                self._running.setdefault(service, ProcessRecord(role=service.role, pid=0))
                pid = service.start()
                self._running[service] = ProcessRecord.of(
                    service.role, pid, on_host=isinstance(service, ProcessService)
                )
                self._save()

    def _save(self) -> None:
        self._state.processes = [ProcessRecord.of("up", os.getpid(), on_host=True), *self._running.values()]
        self._state.save(self._home)

    def _restart_when_it_dies(self, service: Service) -> None:
        delay = 0.1
        while True:
            began = time.monotonic()
            service.wait()
            if not self._state.ready:
                self._failed = service
                return
            # Back off from a service that keeps dying as soon as it starts.
            delay = 0.1 if time.monotonic() - began > 5 else min(2 * delay, 3)
            if self._stop.wait(delay):
                return
            self._progress(f"the {service.role} died; starting it again")
            try:
                self._start(service)
            except Exception as error:
                self._progress(f"the {service.role} did not start: {error}")

    def _stop_all(self) -> None:
        with self._changing:
            self._stop.set()
        # Workers drain first, while the dispatcher can still answer their callers.
        for service in reversed(self._running):
            service.stop()
        self._home.stack.unlink(missing_ok=True)

    def _rotate_logs(self) -> None:
        for log in self._home.logs.glob("*.log"):
            if log.stat().st_size > _LOG_BYTES:
                shutil.copyfile(log, log.with_suffix(".log.1"))
                os.truncate(log, 0)


def detach(home: Home, options: list[str], progress: Progress) -> StackState:
    """Runs `up` in the background, and passes on its progress until it is ready or has failed."""
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.logs.mkdir(mode=0o700, exist_ok=True)
    with (home.logs / "up.log").open("w") as log, (home.logs / "up.log").open() as output:
        command = [sys.executable, "-P", "-m", "skillcell", "up", "--json", *options]
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | {"SKILLCELL_HOME": str(home.path)},
            start_new_session=True,
        )
        while True:
            ended = child.poll() is not None
            for line in output.readlines():
                if not line.startswith("{"):
                    progress(line.strip())
                elif error := json.loads(line).get("error"):
                    child.wait()
                    raise SkillcellError.of(Error.model_validate(error))
            if (running := state.current(home)) and running.ready:
                return running
            if ended:
                raise SkillcellError("unavailable", "The stack stopped as it started.", f"See {log.name}.")
            time.sleep(0.03)
