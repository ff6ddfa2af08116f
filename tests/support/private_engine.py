"""A second Docker engine that a test may cripple, kill and start again. It needs root.

It has a network namespace of its own, because `dockerd --bridge=none` deletes the docker0 that it finds.
So a stack's Redis and registry stay on the machine's engine, and only a worker uses this one.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import docker
import requests

from tests.support.stack import until

# A fresh /run keeps it away from the machine's containerd.
_NAMESPACE = """
ip link set lo up
mount -t tmpfs tmpfs /run
for controller; do
  if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    listed=$(mktemp -p /run)
    sed "s/\\b$controller\\b//" /sys/fs/cgroup/cgroup.controllers > "$listed"
    mount --bind "$listed" /sys/fs/cgroup/cgroup.controllers
  else
    umount "/sys/fs/cgroup/$controller"
  fi
done
echo ready
exec cat
"""


def _end(process):
    process.terminate()
    try:
        process.wait(60)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


class PrivateEngine:
    """`without` names cgroup controllers to hide from it. Other keywords go into its daemon.json."""

    def __init__(self, without=(), **config):
        self._without, self._config, self._forwarded = without, config, set()

    def __enter__(self):
        assert os.geteuid() == 0, "a private engine needs root"
        with ExitStack() as self._cleanup:
            # Not pytest's folder: the path of a socket is limited to about 100 bytes.
            self.path = Path(tempfile.mkdtemp(prefix="engine-"))
            self._cleanup.callback(shutil.rmtree, self.path)
            self.host = f"unix://{self.path}/docker.sock"
            self._configure()
            command = ["unshare", "--net", "--mount", "--propagation=private", "sh", "-ec", _NAMESPACE, "sh"]
            holder = self._spawn(*command, *self._without, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert holder.stdout.readline() == b"ready\n", "the namespaces could not be made"
            self._inside = ["nsenter", f"--target={holder.pid}", "--net", "--mount"]
            self.start()
            self._cleanup.callback(self._shut_down)
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _configure(self):
        config = {
            "hosts": [self.host],
            "data-root": str(self.path / "data"),
            "exec-root": str(self.path / "run"),
            "pidfile": str(self.path / "pid"),
            "storage-driver": docker.from_env().info()["Driver"],
            "bridge": "none",
            "iptables": False,
        }
        (self.path / "daemon.json").write_text(json.dumps(config | self._config))

    def _spawn(self, *command, **options):
        process = self._cleanup.enter_context(subprocess.Popen(command, **options))
        self._cleanup.callback(_end, process)
        return process

    def start(self):
        # A killed engine leaves these, and takes a process that nobody has reaped yet for a running one.
        for stale in ("pid", "run/containerd/containerd.pid"):
            (self.path / stale).unlink(missing_ok=True)
        with (self.path / "log").open("ab") as log:
            command = [*self._inside, "dockerd", f"--config-file={self.path}/daemon.json"]
            self._daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            self.client = until(self._answering, 90)
        except BaseException:
            self.stop()
            raise

    def _answering(self):
        assert self._daemon.poll() is None, (self.path / "log").read_text()
        with suppress(docker.errors.DockerException, requests.RequestException):
            return docker.DockerClient(self.host)

    def stop(self):
        _end(self._daemon)

    def kill(self):
        self._daemon.kill()
        self._daemon.wait()

    def _shut_down(self):
        # Only a running engine ends the containers that a killed one left.
        if self._daemon.poll() is not None:
            self.start()
        self.stop()

    def containers(self):
        """In any state. After a kill, Docker 20.10 may go on listing one whose processes and files it has removed."""
        found = []
        for listed in self.client.api.containers(all=True):
            with suppress(docker.errors.NotFound):
                found.append(self.client.api.inspect_container(listed["Id"]))
        return found

    def forward(self, port):
        """Lets the engine reach this port of the machine's loopback."""
        if port not in self._forwarded:
            self._forwarded.add(port)
            link = self.path / f"{port}.sock"
            self._spawn("socat", f"UNIX-LISTEN:{link},fork", f"TCP:127.0.0.1:{port}")
            self._spawn(*self._inside, "socat", f"TCP-LISTEN:{port},bind=127.0.0.1,fork", f"UNIX-CONNECT:{link}")
            listening = [*self._inside, "ss", "-Hltn", f"sport = {port}"]
            until(lambda: link.exists() and subprocess.check_output(listening))

    @contextmanager
    def worker(self, stack):
        """A worker of a running stack whose cells run here. Its log is `worker_log`."""
        self.forward(stack.ports["registry"])
        environment = stack.environment | {
            "DOCKER_HOST": self.host,
            "SKILLCELL_REDIS_URL": f"redis://127.0.0.1:{stack.ports['redis']}",
            "SKILLCELL_REGISTRY_URL": f"http://127.0.0.1:{stack.ports['registry']}",
            "SKILLCELL_REGISTRY_TOKEN_URL": f"{stack.url}/v1/registry/token",
        }
        with self.worker_log.open("ab") as log:
            command = [sys.executable, "-m", "skillcell_worker.main", stack.home.worker]
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            yield process
        finally:
            _end(process)

    @property
    def worker_log(self):
        return self.path / "worker.log"
