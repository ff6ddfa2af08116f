"""Workers and dispatchers beside a stack's own, which a test may kill, pause and start again."""

import signal
import subprocess
import sys
from contextlib import suppress

import redis

from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.local.services import HOME_LABEL
from tests.support.stack import free_port, until


class Service:
    def __init__(self, stack, module, state, environment):
        self._command = [sys.executable, "-m", module, state]
        self._environment = stack.environment | {
            "SKILLCELL_REDIS_URL": f"redis://127.0.0.1:{stack.ports['redis']}",
            "SKILLCELL_REGISTRY_URL": f"http://127.0.0.1:{stack.ports['registry']}",
            "SKILLCELL_REGISTRY_TOKEN_URL": f"{stack.url}/v1/registry/token",
            **environment,
        }
        self.log = stack.home.logs / f"{state.name}-{id(self)}.log"

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, env=self._environment, stdout=log, stderr=log)
        return self

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.signal(signal.SIGCONT)
        self.signal(signal.SIGTERM)
        try:
            self.process.wait(60)
        finally:
            self.kill()


class Worker(Service):
    def __init__(self, stack, **environment):
        super().__init__(stack, "skillcell_worker.main", stack.home.worker, environment)


class Dispatcher(Service):
    def __init__(self, stack, **environment):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        super().__init__(
            stack, "skillcell.dispatcher.main", stack.home.dispatcher, environment | {"SKILLCELL_PORT": str(port)}
        )


def await_dispatcher(url):
    def answers():
        with suppress(SkillcellError), Connection(url, "none") as connection:
            return connection.request("GET", "/healthz")

    until(answers, 90)


def redis_container(stack):
    def running():
        own = stack.engine.api.containers(filters={"label": f"{HOME_LABEL}={stack.home.path}"})
        return next((one["Id"] for one in own if "redis-server" in one["Command"]), None)

    return until(running, 90)


def await_redis(stack):
    def answers():
        with suppress(redis.RedisError):
            return stack.redis.ping()

    until(answers, 90)


def kill_redis(stack):
    """`up` starts it again."""
    await_redis(stack)
    stack.engine.api.kill(redis_container(stack))


def leftovers(stack):
    """Whatever the queue still holds or counts. Nothing, once every call has ended."""
    store = stack.redis
    lists = [
        "sc:leases",
        "sc:deadlines",
        "sc:delayed",
        "sc:waiting",
        *store.keys("sc:lane*"),
        *store.keys("rq:queue:*"),
        *store.keys("rq:job:*"),
    ]
    counts = [
        (key, field, value)
        for key in store.keys("sc:load:*")
        for field, value in store.hgetall(key).items()
        if field.startswith((b"open", b"busy", b"bytes")) and int(value)
    ]
    return [key for key in lists if store.exists(key)] + counts
