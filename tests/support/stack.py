"""A real stack in a home of its own, for tests and benchmarks."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import docker
import redis

from skillcell import Client
from skillcell.client.connection import Connection
from skillcell.core.crypto.cipher import Cipher
from skillcell.home import Home
from skillcell.publish import source
from skillcell.publish.access import RegistryAccess
from skillcell.publish.publisher import Publisher

ROOT = Path(__file__).parent.parent.parent
OPEN = {"type": "object", "additionalProperties": True}


def until(condition, seconds=30):
    """Waits for something that must happen, and returns it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def write_skill(parent, name, code=None, files=None, **settings):
    """A skill folder. It takes any arguments unless the settings or files say otherwise."""
    folder = Path(parent) / name
    folder.mkdir(parents=True, exist_ok=True)
    files = {**({"run.py": textwrap.dedent(code)} if code else {}), **(files or {})}
    front = {"name": name, "description": f"The {name} skill.", "version": "1.0.0", "domain": "orders"}
    front |= {"parameters": OPEN} if code and "schema.json" not in files else {}
    lines = [f"{key}: {json.dumps(value)}" for key, value in (front | settings).items() if value is not None]
    for path, content in {"SKILL.md": "\n".join(["---", *lines, "---", "Instructions.\n"]), **files}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


class Stack:
    def __init__(self, path, python=sys.executable, **environment):
        self.home, self.python = Home(Path(path)), python
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("SKILLCELL_")}
        self.environment = inherited | {"SKILLCELL_HOME": str(path)} | {k: str(v) for k, v in environment.items()}
        self.url = None

    def cli(self, *arguments, check=True, stdin=None, cwd=ROOT, **environment):
        command = [self.python, "-m", "skillcell", *map(str, arguments)]
        done = subprocess.run(
            command, env=self.environment | environment, capture_output=True, text=True, cwd=cwd, input=stdin
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def up(self, *options):
        port = [] if self.url or "--port" in options else ["--port", free_port()]
        self.url = self.json("up", "--detach", *port, *options)["url"]
        return self

    @contextmanager
    def running(self, *options):
        try:
            yield self.up(*options)
        finally:
            self.cli("down")
            for marker in (self.home.worker / "images").glob("*"):
                with suppress(docker.errors.APIError):
                    self.engine.api.remove_image(marker.read_text())

    def pids(self, role):
        return [one["pid"] for one in json.loads(self.home.stack.read_text())["processes"] if one["role"] == role]

    @cached_property
    def engine(self):
        return docker.from_env(environment=self.environment)

    @cached_property
    def settings(self):
        return json.loads((self.home.dispatcher / "settings.json").read_text())

    @cached_property
    def ports(self):
        return json.loads((self.home.path / "ports.json").read_text())

    @cached_property
    def redis(self):
        return redis.Redis("127.0.0.1", self.ports["redis"], password=self.settings["redis_password"], protocol=2)

    @cached_property
    def operator(self):
        return Connection(self.url, self.home.token.read_text())

    def admin(self, method, path, body=None, **params):
        return self.operator.request(method, f"/v1/admin/{path}", body, **params)

    def cells(self, label=None):
        labels = [f"dev.skillcell.worker={self.settings['installation']}"]
        labels += [f"dev.skillcell.cell={label}"] if label else []
        return self.engine.api.containers(all=True, filters={"label": labels})

    def events(self, tenant, **params):
        text = b"".join(self.operator.chunks("/v1/admin/audit/events", tenant=tenant, **params))
        return [json.loads(line) for line in text.splitlines()]

    def tenant(self, name, **policy):
        return Tenant(self, name, **policy)


class Tenant:
    """By default `bot` is in domain orders, and `clerk` in finance."""

    def __init__(self, stack, name, **policy):
        self.stack, self.name, self._clients = stack, name, {}
        self.folder = stack.home.path / "sources" / name
        self.apply(**policy)

    def apply(self, **policy):
        agents = {"bot": {"domains": ["orders"]}, "clerk": {"domains": ["finance"]}}
        default = {"tenant": self.name, "agents": agents, "domains": {"orders": {}, "finance": {}}}
        self.stack.admin("POST", "policies", [default | policy])

    def token(self, name="bot", role="agent", **more):
        return self.stack.admin("POST", "tokens", {"tenant": self.name, "role": role, "name": name, **more})

    def secret(self, name, value, *hosts, domain="orders"):
        request = {"domain": domain, "name": name, "value": value, "hosts": hosts}
        self.stack.admin("POST", "secrets", request, tenant=self.name)

    def client(self, agent="bot"):
        if agent not in self._clients:
            self._clients[agent] = Client(self.stack.url, self.token(agent)["token"])
        return self._clients[agent]

    def call(self, skill, args=None, **options):
        return self.client().call(skill, args, **options)

    def data(self, skill, args=None, **options):
        envelope = self.call(skill, args, **options)
        assert envelope.status == "success", envelope
        return envelope.data

    @cached_property
    def access(self):
        return RegistryAccess(self.stack.operator)

    def publisher(self, key=None):
        return Publisher(self.stack.operator, self.access, key or self.stack.home.key.read_text(), self.name)

    def write(self, name, code=None, files=None, **settings):
        return write_skill(self.folder, name, code, files, **settings)

    def publish(self, name, code=None, files=None, stage=None, **settings):
        """Without the trial, which would run a skill that is meant to misbehave, and start one more cell."""
        publisher, skill = self.publisher(), source.load(self.write(name, code, files, **settings))
        assembly, manifest = publisher.assemble(skill, publisher.manifest(skill), [])
        ref = publisher.sign(assembly.push(manifest))
        self.stack.admin("POST", "releases", dict(ref) | {"stage": stage, "accept_permissions": True})
        return ref

    def release(self, name, code=None, files=None, **settings):
        """As `skillcell publish` does it."""
        return self.publisher().publish(source.load(self.write(name, code, files, **settings)))

    def events(self, **params):
        return self.stack.events(self.name, **params)

    def audit_key(self):
        return self.stack.admin("GET", "audit/key", tenant=self.name)["key"]

    def payloads(self):
        """What lies beside the tenant's log, decrypted."""
        self.events()
        cipher, query = (
            Cipher(self.stack.settings["data_key"]),
            "SELECT sealed FROM payloads JOIN entries USING (tenant, seq) WHERE tenant = ?",
        )
        with closing(sqlite3.connect(self.stack.home.dispatcher / "audit.db", timeout=30)) as database:
            return [cipher.decrypt(encrypted, "event") for (encrypted,) in database.execute(query, [self.name])]
