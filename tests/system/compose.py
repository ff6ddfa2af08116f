"""compose.yaml, brought up as a project of its own."""

import json
import os
import secrets
import subprocess
from contextlib import contextmanager

from tests.support.stack import ROOT, free_port
from tests.system import images


class Compose:
    def __init__(self, engine, stand_ins, **variables):
        self.engine, self.project = engine, f"skillcell-test-{secrets.token_hex(4)}"
        self.registry = f"127.0.0.1:{free_port()}"
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("SKILLCELL_", "COMPOSE_"))}
        self.environment = inherited | {
            # The classic builder's cache goes with the image. BuildKit's would stay behind.
            "DOCKER_BUILDKIT": "0",
            "SKILLCELL_IMAGE": f"{self.project}:local",
            "SKILLCELL_PORT": str(free_port()),
            "SKILLCELL_REGISTRY_PORT": self.registry.partition(":")[2],
            **{f"SKILLCELL_{role.upper()}_IMAGE": image for role, image in stand_ins.items()},
            **variables,
        }

    def run(self, *arguments, check=True):
        command = [ROOT / ".tools/compose/bin/docker-compose", "--project-name", self.project, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=ROOT, env=self.environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr + self.run("logs", check=False).stdout
        return done

    def up(self, *options, **replicas):
        """Such as `up(dispatcher=2, worker=2)`."""
        if replicas.get("dispatcher", 1) > 1:
            self.environment["SKILLCELL_PORTS"] = "0"
        self.run("up", "--wait", *options, *(f"--scale={name}={count}" for name, count in replicas.items()))
        return self

    @contextmanager
    def running(self, **replicas):
        try:
            yield self.up("--build", **replicas)
        finally:
            self.run("--profile=cli", "down", "--volumes", "--remove-orphans")
            # Cells are not Compose's, and a worker that a test killed may have left some.
            for cell in self.engine.api.containers(all=True):
                if cell["Image"].startswith(f"{self.registry}/"):
                    self.engine.api.remove_container(cell["Id"], force=True, v=True)
            images.remove_under(self.engine, f"{self.registry}/")
            images.remove(self.engine, self.environment["SKILLCELL_IMAGE"])

    def cli(self, *arguments, token=None):
        """Runs a command as the operator, or with another token, and returns its JSON."""
        identity = ["--env", f"SKILLCELL_TOKEN={token}"] if token else []
        return json.loads(self.run("run", "--rm", *identity, "cli", *arguments, "--json").stdout)

    def operator_file(self, name):
        return self.run("run", "--rm", "--entrypoint=cat", "cli", f"/state/operator/{name}").stdout

    def containers(self, service):
        labels = [f"com.docker.compose.project={self.project}", f"com.docker.compose.service={service}"]
        return self.engine.containers.list(all=True, filters={"label": labels})

    def urls(self):
        """One for each dispatcher."""
        return [f"http://127.0.0.1:{one.ports['8750/tcp'][0]['HostPort']}" for one in self.containers("dispatcher")]
