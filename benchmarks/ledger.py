"""How long a dispatcher and a worker take to start, and their peak memory, as the ledger's history grows.

Each ledger lies in a database of its own, in the Redis of a stack that only this benchmark uses.
"""

import itertools
import json
import logging
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from http.client import HTTPConnection
from pathlib import Path

import redis
import structlog
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic_core import to_json

from benchmarks.measure import print_table
from skillcell.core.catalog.entries import Change, Secret, StageChange
from skillcell.core.redis_store import keys
from tests.support.ledger import KEYS, Installation, policy, release, restore, save, token
from tests.support.stack import Stack, free_port

HISTORIES = (20_000, 200_000)
APPLIES = 300
ROUNDS = 5
_MODULES = {"dispatcher": "skillcell.dispatcher.main", "worker": "skillcell_worker.main"}
_SHOP = {"agents": {"bot": {"domains": ["orders"]}}, "domains": {"orders": {}}}


def _live_state():
    yield policy(**_SHOP)
    yield from (token(f"live-{number}", days=90) for number in range(500))
    yield from (release(f"skill-{number // 5}", f"1.{number % 5}.0") for number in range(1000))


def _history():
    """Endless rounds of eight changes, each of which leaves the live state as it was."""
    secret = Secret(domain="orders", name="KEY", hosts=(), set_at=datetime.now(UTC), sealed="00" * 64)
    for number in itertools.count():
        yield token(f"expired-{number}", days=-30)
        yield token(f"expired-{number}", days=-30, revoked=True)
        yield policy(**_SHOP, payload_retention_days=30)
        yield policy(**_SHOP)
        for stage in ("disabled", "production"):
            yield Change("stage", "shop", f"skill-{number % 200}", StageChange(version="1.0.0", stage=stage))
        yield Change("secret", "shop", "orders/KEY", secret)
        yield Change("secret", "shop", "orders/KEY", None)


def _large_policy(days):
    agents = {f"agent-{number}": {"domains": ["orders"]} for number in range(1400)}
    return policy(agents=agents, domains={"orders": {}}, payload_retention_days=days)


class _Ledgers:
    """Writes ledgers with the stack's root key, and starts services on them."""

    def __init__(self, stack, scratch):
        self._stack, self._scratch = stack, scratch
        # The first database is the stack's own. The second is written to, and each ledger is a copy of that.
        self._databases = {}
        self._site = Installation(self._connect(1), scratch)
        self._site.root = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(stack.settings["root_key"]))
        self._site.data_key = stack.settings["data_key"]
        self._writer = self._site.service("writer")

    def _connect(self, database):
        password = self._stack.settings["redis_password"]
        return redis.Redis("127.0.0.1", self._stack.ports["redis"], database, password, protocol=2)

    def write(self, changes):
        """One entry for each change. Their audit events are dropped, or a dispatcher would start by logging them."""
        self._stack.redis.config_set("appendfsync", "no")
        for change in changes:
            self._writer.change(change)
            if self._writer.version % 1000 == 0:
                self._site.redis.delete(keys.AUDIT_EVENTS)
        self._stack.redis.config_set("appendfsync", "always")

    def keep_floor(self):
        """Every service starts with this floor, as one would that was stopped before the history was made."""
        shutil.copy(self._scratch / "writer/ledger-floor.json", self._scratch)

    def keep(self, name):
        self._databases[name] = len(self._databases) + 2
        restore(self._connect(self._databases[name]), save(self._site.redis))

    def reset_to(self, name):
        restore(self._site.redis, save(self._connect(self._databases[name])))
        self._writer = self._site.service()

    def megabytes(self, name):
        connection = self._connect(self._databases[name])
        return sum(connection.memory_usage(key, samples=0) or 0 for key in KEYS) / 1e6

    def start(self, name, role):
        """The milliseconds until a new process serves, and its peak resident megabytes by then."""
        state, port = self._stack.home.path / "started" / role, free_port()
        state.mkdir(parents=True, exist_ok=True)
        shutil.copy(self._stack.home.path / role / "settings.json", state)
        shutil.copy(self._scratch / "ledger-floor.json", state)
        registry = f"http://127.0.0.1:{self._stack.ports['registry']}"
        environment = self._stack.environment | {
            "SKILLCELL_REDIS_URL": f"redis://127.0.0.1:{self._stack.ports['redis']}/{self._databases[name]}",
            "SKILLCELL_REGISTRY_URL": registry,
            "SKILLCELL_REGISTRY_TOKEN_URL": f"{self._stack.url}/v1/registry/token",
            "SKILLCELL_PORT": str(port),
            # The embedding model's memory is the same on every ledger, and would hide a difference.
            "SKILLCELL_SEARCH_MODEL": "none",
        }
        began = time.perf_counter()
        with _process(_MODULES[role], state, environment) as (process, log):
            while not (_answers(port) if role == "dispatcher" else "worker serving" in log.read_text()):
                assert process.poll() is None, log.read_text()
                time.sleep(0.01)
            elapsed_ms = (time.perf_counter() - began) * 1000
            peak_kb = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
        assert json.loads((state / "ledger-floor.json").read_text())["version"] == self._version(name)
        return elapsed_ms, peak_kb / 1000

    def _version(self, name):
        connection = self._connect(self._databases[name])
        return int(connection.hget(keys.LEDGER_SNAPSHOT, "offset")) + connection.llen(keys.LEDGER_TAIL)


@contextmanager
def _process(module, state, environment):
    log = state / "output.log"
    command = [sys.executable, "-P", "-m", module, state]
    with log.open("w") as output, subprocess.Popen(command, env=environment, stdout=output, stderr=output) as process:
        try:
            yield process, log
        finally:
            process.kill()


def _answers(port):
    try:
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/healthz")
        return connection.getresponse().status == 200
    except ConnectionError:
        return False


def _compare(ledgers, names):
    """The ledgers take turns, and each is compared with the first."""
    cases = list(itertools.product(names, _MODULES))
    rounds = [{case: ledgers.start(*case) for case in cases} for _ in range(ROUNDS)]
    medians = {case: [statistics.median(one[case][part] for one in rounds) for part in (0, 1)] for case in cases}
    rows = []
    for (name, role), (start_ms, peak_mb) in medians.items():
        first_ms, first_mb = medians[names[0], role]
        start, peak = (start_ms, f"{start_ms / first_ms:.2f}"), (peak_mb, f"{peak_mb / first_mb:.2f}")
        rows.append((name, ledgers.megabytes(name), role, *start, *peak))
    print_table(("ledger", "MB in Redis", "process", "start ms", "ratio", "peak MB", "ratio"), rows)


def run(stack):
    # The writer would log each of several hundred compactions.
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    # The writer syncs its floor to disk after each change, which in memory costs nothing.
    in_memory = "/dev/shm" if os.path.isdir("/dev/shm") else None
    with (
        Stack(stack.home.path / "ledger").running("--workers", 0) as own,
        tempfile.TemporaryDirectory(dir=in_memory) as scratch,
    ):
        ledgers, history, names = _Ledgers(own, Path(scratch)), _history(), ["fresh"]
        ledgers.write(_live_state())
        ledgers.keep_floor()
        ledgers.keep("fresh")
        for before, changes in itertools.pairwise((0, *HISTORIES)):
            ledgers.write(itertools.islice(history, changes - before))
            names.append(f"{changes:,} changes")
            ledgers.keep(names[-1])
        _compare(ledgers, names)

        # From the fresh state again, so that the heads of the long history do not count as the policy's bytes.
        ledgers.reset_to("fresh")
        ledgers.write([_large_policy(1)])
        ledgers.keep("1 apply")
        ledgers.write(_large_policy(days) for days in range(2, APPLIES + 1))
        ledgers.keep(f"{APPLIES} applies")
        print(f"\nThe large policy has {len(to_json(_large_policy(1).value)) // 1000} KB.")
        _compare(ledgers, ["1 apply", f"{APPLIES} applies"])
