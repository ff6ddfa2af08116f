"""Two dispatchers and two workers, each with a state folder of its own, that share only servers."""

import json
import random
import re
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import obstore
import pytest
from obstore.store import from_url

from skillcell import Client
from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.core.proofs.checkpoint import VerifierKey
from skillcell.core.proofs.exports import verify
from skillcell.local import engine
from skillcell.local.provision import provision
from skillcell.local.services import ContainerService
from tests.support import probe
from tests.support.stack import ROOT, Stack, until
from tests.system import images
from tests.system.load import Load
from tests.system.servers import Postgres, Sentinels, Servers, documented_users, frozen, s3


class Site(Stack):
    def __init__(self, servers):
        super().__init__(servers.folder / "home")
        self.servers = servers
        provision(self.home)
        self.queue, self.database, self.bucket = Sentinels(servers), Postgres(servers), s3(servers)
        ports, registry_port = [servers.port(), servers.port()], servers.port()
        self.urls = [f"http://127.0.0.1:{port}" for port in ports]
        self.url, token = self.urls[0], self.home.token.read_text()
        self.operators = [Connection(url, token) for url in self.urls]
        inherited = {name: value for name, value in self.environment.items() if not name.startswith("AWS_")}
        self.environment = inherited | {"SKILLCELL_URL": self.url, "SKILLCELL_TOKEN": token}
        self._shared = self.bucket | {
            "NO_PROXY": "127.0.0.1",
            "SKILLCELL_REDIS_URL": self.queue.url,
            "SKILLCELL_REGISTRY_URL": f"http://127.0.0.1:{registry_port}",
            "SKILLCELL_REGISTRY_TOKEN_URL": f"{self.url}/v1/registry/token",
        }

        made = engine.prepare(self.engine, print)
        registry = ContainerService("registry", self.engine, self.home, made["registry"], registry_port)
        registry.environment["REGISTRY_AUTH_TOKEN_REALM"] = self._shared["SKILLCELL_REGISTRY_TOKEN_URL"]
        servers.callback(images.remove_under, self.engine, f"127.0.0.1:{registry_port}/")
        servers.callback(lambda: [self.engine.api.remove_container(one, force=True) for one in self.cells()])
        servers.callback(registry.stop)
        registry.start()

        self.queue.master()
        copies = {"SKILLCELL_CHECKPOINTS_URL": "s3://files/witness", "SKILLCELL_UPKEEP_EVERY_S": "2"}
        start = partial(
            self._start, "dispatcher", "skillcell.dispatcher.main", SKILLCELL_AUDIT_URL=self.database.url, **copies
        )
        self.dispatchers = [start(port, SKILLCELL_PORT=str(port)) for port in ports]
        self._await("/healthz")
        self.workers = [self._start("worker", "skillcell_worker.main", number) for number in range(2)]
        self.cli("bootstrap", made["python"])
        self._await("/readyz")

    def _start(self, role, module, number, **own):
        name, environment = f"{role}-{number}", self.environment | self._shared | own
        state = shutil.copytree(self.home.path / role, self.servers.folder / name)
        # A worker that is told to stop removes its cells.
        return self.servers.spawn(name, sys.executable, "-m", module, state, env=environment, stop=signal.SIGTERM)

    def _await(self, path):
        for operator in self.operators:
            self.servers.eventually(partial(operator.request, "GET", path), SkillcellError)

    def logs(self, role):
        return [path.read_text() for path in self.servers.folder.glob(f"{role}-*.log")]

    def clients(self, tenant):
        token = tenant.token()["token"]
        return [Client(url, token) for url in self.urls]

    def store(self, url):
        config = {name.lower(): value for name, value in self.bucket.items() if name.startswith("AWS_")}
        options = {"allow_http": config.pop("aws_allow_http")}
        return from_url(url, config=config, client_options=options)

    def verifies(self, tenant):
        return all(self.json("audit", "verify", "--tenant", tenant.name, SKILLCELL_URL=url)["ok"] for url in self.urls)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("site")) as servers:
        yield Site(servers)


@pytest.fixture(scope="module")
def acme(site):
    tenant = site.tenant("acme")
    tenant.publish("write", probe.CODE)
    tenant.publish("read", probe.CODE, idempotent=True)
    return tenant


@pytest.fixture(autouse=True)
def _nothing_is_denied_and_nothing_dies(site):
    yield
    for port in (*site.queue.living(), *site.queue.sentinels):
        with site.queue.connect(port) as server:
            assert [(one["reason"], one["object"]) for one in server.acl_log(100)] == []
    site.servers.check_alive()
    for log in (*site.logs("dispatcher"), *site.logs("worker")):
        assert "Traceback" not in log


def test_the_documented_user_may_run_every_command_that_a_script_names():
    sources = [path.read_text() for kind in ("lua", "py") for path in (ROOT / "runner").rglob(f"*.{kind}")]
    named = {f"+{name.lower()}" for source in sources for name in re.findall(r"redis\.call\('(\w+)'", source)}
    assert "+xadd" in named
    assert named - set(documented_users("")[0].split()) == set()


def test_a_call_made_at_one_dispatcher_is_fetched_at_the_other(site, acme):
    first, second = site.clients(acme)
    call = partial(Client.call, skill="write", args={"sleep": 0.2, "echo": "hi"}, idempotency_key="k")
    call_id = call(first, wait_s=0).call_id
    envelope = second.wait(call_id, 120)
    assert envelope.data["echo"] == "hi"
    assert call(second) == envelope
    # Once Redis has dropped it, it comes from PostgreSQL.
    with site.queue.connect(site.queue.master()) as master:
        until(lambda: not master.xlen("sc:audit"))
        assert master.delete(f"sc:call:{call_id}")
    assert first.wait(call_id) == second.wait(call_id) == envelope


def test_a_revocation_holds_on_both_from_the_next_call(site, acme):
    acme.publish("old", probe.CODE)
    token = acme.token()
    clients = [Client(url, token["token"]) for url in site.urls]
    assert [one.call("old", wait_s=120).status for one in clients] == ["success"] * 2
    site.operators[1].request("POST", "/v1/admin/releases/old/1.0.0/revoke", tenant="acme")
    assert [one.call("old", version="1.0.0").error.rule for one in clients] == ["revoked-release"] * 2
    site.admin("POST", f"tokens/{token['id']}/revoke")
    assert [one.call("read").error.code for one in clients[::-1]] == ["unauthenticated"] * 2


def test_files_go_in_at_one_dispatcher_and_come_out_at_the_other(site, acme):
    acme.publish("shell", None, {"scripts/do.sh": 'eval "$1"'}, limits={"scratch_mb": 64, "timeout_s": 120})
    first, second = site.clients(acme)
    large = random.Random(1).randbytes(12_000_000)
    files = [{"path": "large", "ref": first.upload(large)}, {"path": "small", "text": "abc"}]
    args = {"script": "scripts/do.sh", "argv": ["cat small large > joined; cp small copy; : > empty"]}
    envelope = second.call("shell", args, files=files, wait_s=120)
    outputs = {file.path: first.download(file) for file in envelope.files}
    assert outputs == {"joined": b"abc" + large, "copy": b"abc", "empty": b""}

    bucket = site.store(site.bucket["SKILLCELL_FILES_URL"])
    stored = {one["size"]: one["e_tag"] for one in obstore.list(bucket, "acme").collect()}
    # The tag of a multipart upload ends in its number of parts.
    assert all("-" in stored[size] for size in (len(large), len(large) + 3))


def test_appenders_that_run_at_once_make_one_log(site, acme):
    def export(operator):
        return b"".join(operator.chunks("/v1/admin/audit/export", tenant="acme"))

    with Load(site.clients(acme), ["read", "write"], {}).running() as load, ThreadPoolExecutor(4) as pool:
        load.await_successes(20)
        # An export first appends the events that wait.
        exports = list(pool.map(export, site.operators * 30))
        load.await_successes(20)
    assert {one.status for one in load.settle(acme.events)} == {"success"}
    first, second = map(export, site.operators)
    assert first == second
    kept = [json.loads(earlier.splitlines()[-1])["checkpoint"] for earlier in exports]
    assert verify(first.splitlines(), VerifierKey.parse(acme.audit_key()), kept).entries > 40
    for path in ("usage", "usage/overview", "audit/review"):
        assert site.admin("GET", path, tenant="acme")
    assert len(acme.events(skill="read", outcome="success", limit=5)) == 5
    assert site.admin("POST", "audit/erase", {"skill": "read"}, tenant="acme")["erased"]
    assert site.verifies(acme)
    assert all("call finished" in log for log in site.logs("worker"))


def test_the_log_verifies_against_the_checkpoints_that_were_copied_to_s3(site, acme, tmp_path):
    witness = site.store("s3://files/witness/acme")
    before = len(until(lambda: obstore.list(witness).collect()))
    site.clients(acme)[0].call("absent")
    until(lambda: len(obstore.list(witness).collect()) > before)
    for one in obstore.list(witness).collect():
        (tmp_path / one["path"]).write_bytes(obstore.get(witness, one["path"]).bytes())
    assert site.json("audit", "verify", "--tenant", "acme", "--copies", tmp_path)["ok"]


def test_calls_go_on_while_postgresql_is_away_and_are_logged_afterwards(site, acme):
    with Load(site.clients(acme), ["write"], {}).running() as load:
        load.await_successes(10)
        site.database.crash()
        try:
            load.await_successes(10)
            with pytest.raises(SkillcellError, match="audit database"):
                acme.events()
        finally:
            site.database.start()
    assert {one.status for one in load.settle(acme.events)} == {"success"}
    assert site.verifies(acme)


def test_without_a_replica_a_skill_that_is_not_idempotent_does_not_get_its_input(site, acme):
    client, port = site.clients(acme)[0], site.queue.master()
    replicas = [site.queue.nodes[other] for other in site.queue.living() if other != port]
    with site.queue.connect(port) as master, ExitStack() as cut:
        with frozen(site.workers):
            write, read = (client.call(skill, wait_s=0) for skill in ("write", "read"))
            assert (write.status, read.status) == ("queued", "queued")
            cut.enter_context(frozen(replicas))
        # The idempotent call shows that the workers are able to run one.
        until(lambda: master.hget(f"sc:call:{read.call_id}", "state") == b"done", 120)
        until(lambda: master.hmget(f"sc:call:{write.call_id}", "state", "started") == [b"running", b"1"], 120)
        # Each of these outlasts a wait for a replica, or is refused at once. The repeat must not pass for accepted.
        for _ in range(2):
            assert client.call("read", idempotency_key="cut", wait_s=0).error.code in ("outcome_unknown", "unavailable")
        assert master.hget(f"sc:call:{write.call_id}", "state") == b"running"
        back = time.time()
    assert client.wait(read.call_id, 120).data["began"] < back < client.wait(write.call_id, 120).data["began"]


def test_a_failover_under_load_loses_no_accepted_call(site, acme):
    old = site.queue.master()
    with Load(site.clients(acme), ["read", "write"] * 2, {"sleep": 0.1}).running() as load:
        load.await_successes(40)
        site.servers.kill(site.queue.nodes[old])
        assert site.queue.master() != old
        before = [log.count("call finished") for log in site.logs("worker")]
        load.await_successes(40)
        until(lambda: all(log.count("call finished") > n for log, n in zip(site.logs("worker"), before, strict=True)))
    envelopes = load.settle(acme.events)
    assert all(one.status == "success" for one in envelopes if one.skill == "read")
    # The catalog can still be changed, and both dispatchers follow it.
    assert [one.call("write", wait_s=120).status for one in site.clients(acme)] == ["success"] * 2
    assert site.verifies(acme)
