"""compose.yaml, really brought up."""

import json
from functools import partial

import httpx2
import pytest

from skillcell import Client
from tests.support import probe
from tests.support.stack import Stack, until, write_skill
from tests.system.compose import Compose
from tests.system.load import Load

ORDER = {"lines": [{"price": 19.99, "quantity": 3}]}
SERVERS = ("redis", "registry", "dispatcher", "worker")


@pytest.fixture(scope="module")
def compose(machine_engine, stand_ins):
    with Compose(machine_engine, stand_ins).running() as running:
        running.cli("policy", "apply", "policies/acme.yaml")
        running.cli("publish", "skills/order-total", "skills/loan-payment", "--tenant", "acme")
        yield running


@pytest.fixture(scope="module")
def token(compose):
    return compose.cli("token", "create", "--tenant", "acme", "--agent", "support-bot")["token"]


def test_a_published_skill_is_called_and_the_audit_log_verifies(compose, token):
    envelope = compose.cli("call", "order-total", "--args", json.dumps(ORDER), token=token)
    assert float(envelope["data"]["total"]) == 59.97
    assert envelope["call_id"] in compose.run("run", "--rm", "cli", "audit", "list", "--tenant", "acme").stdout
    assert compose.cli("audit", "verify", "--tenant", "acme")["ok"]


def publish_from_host(compose, home, *folders):
    (home / "key.pem").write_text(compose.operator_file("publisher.pem"))
    host = Stack(home, SKILLCELL_URL=compose.urls()[0], SKILLCELL_TOKEN=compose.operator_file("token"))
    host.cli("publish", *folders, "--tenant", "acme", "--key", home / "key.pem")
    return host


def test_the_command_line_of_the_host_publishes_too(compose, token, tmp_path):
    publish_from_host(compose, tmp_path, write_skill(tmp_path, "double", "def run(args): return 2 * args['n']"))
    assert Client(compose.urls()[0], token).call("double", {"n": 21}).data == 42


def test_each_service_gets_only_what_it_needs(compose):
    socket = "/var/run/docker.sock"
    expected = {
        "redis": ({"redis"}, []),
        "registry": ({"registry"}, ["127.0.0.1"]),
        "dispatcher": ({"dispatcher", "files"}, ["127.0.0.1"]),
        "worker": ({"worker", "files", socket}, []),
        "bootstrap": ({"operator", socket}, []),
        "provision": ({*SERVERS, "operator"}, []),
    }
    for service, wanted in expected.items():
        (container,) = compose.containers(service)
        mounts = {one.get("Name", one["Destination"]) for one in container.attrs["Mounts"]}
        published = [one["HostIp"] for bound in container.ports.values() for one in bound or ()]
        assert ({name.removeprefix(f"{compose.project}_") for name in mounts}, published) == wanted, service
        assert service not in SERVERS or container.health == "healthy"


def test_nothing_answers_without_credentials(compose):
    assert b"NOAUTH" in compose.containers("redis")[0].exec_run("redis-cli ping").output
    for url in (f"http://{compose.registry}/v2/", f"{compose.urls()[0]}/v1/admin/site"):
        assert httpx2.get(url, trust_env=False).status_code == 401


def test_everything_is_kept_when_it_comes_back_with_more_replicas(compose, token):
    bases = compose.cli("base", "list")
    compose.run("down")
    compose.up(dispatcher=2, worker=2)
    assert [len(compose.containers(service)) for service in ("dispatcher", "worker")] == [2, 2]
    for url in compose.urls():
        assert float(Client(url, token).call("order-total", ORDER).data["total"]) == 59.97
    assert compose.cli("base", "list") == bases
    assert compose.cli("audit", "verify", "--tenant", "acme")["ok"]


def test_a_worker_that_is_cut_off_from_redis_loses_no_call_and_comes_back(compose, token, tmp_path):
    compose.up(dispatcher=2, worker=2)
    write = partial(write_skill, tmp_path, code=probe.CODE, limits={"timeout_s": 120})
    host = publish_from_host(compose, tmp_path, write("read", idempotent=True), write("write"))
    queue, cut = compose.engine.networks.get(f"{compose.project}_queue"), compose.containers("worker")[0]
    clients = [Client(url, token) for url in compose.urls()]

    def events():
        return map(json.loads, host.cli("audit", "list", "--tenant", "acme", "--json").stdout.splitlines())

    def finished():
        return cut.logs().count(b"call finished")

    with Load(clients, ["read", "write"], {"sleep": 0.1}).running() as load:
        load.await_successes(20)
        # Nine calls that outlast the cut. Redis serves the workers' listeners in turn, so this one holds some.
        held = [clients[0].call("write", {"sleep": 12}, wait_s=0).call_id for _ in range(9)]
        until(lambda: all(clients[0].wait(one, 0).status != "queued" for one in held), 120)
        queue.disconnect(cut)
        try:
            endings = [clients[1].wait(one, 120) for one in held]
            load.await_successes(20)
            before = finished()
        finally:
            queue.connect(cut)
        until(lambda: finished() > before, 120)
        # It now tries to end the calls that were taken from it.
        until(lambda: b"lease lost" in cut.logs(), 120)

    assert {one.error.code for one in endings if one.status != "success"} == {"outcome_unknown"}
    assert [clients[0].wait(one) for one in held] == endings
    assert sorted(one["call_id"] for one in events() if one["type"] == "call.finished" and one["call_id"] in held) == (
        sorted(held)
    )
    assert all(one.status == "success" for one in load.settle(events) if one.skill == "read")
    started = cut.attrs["State"]["StartedAt"]
    cut.reload()
    assert cut.attrs["State"]["StartedAt"] == started
    assert compose.cli("audit", "verify", "--tenant", "acme")["ok"]
