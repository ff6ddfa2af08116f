"""The queue while its workers, dispatchers and Redis fail. Each test starts the workers that it needs."""

import json
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from obstore.store import MemoryStore
from pydantic import SecretStr

from skillcell import Client, limits
from skillcell.contract import SkillcellError
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.files.large_values import LargeValues
from skillcell.core.queue.job import SkillJob
from skillcell.core.queue.records import Records
from skillcell.core.redis_store.replication import Replication
from skillcell_worker.active_calls import ActiveCalls
from tests.chaos import callers, services, verdict
from tests.chaos.services import Dispatcher, Worker
from tests.chaos.witness import SKILL, Witness
from tests.support.private_engine import PrivateEngine
from tests.support.probe import final_events
from tests.support.stack import Stack, until

QUEUE, DELIVERED = "rq:queue:skillcell", "rq:queue:skillcell:intermediate"
FOREVER = 200


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("home")).running("--workers", 0) as running:
        yield running
        for cell in running.cells():
            running.engine.api.remove_container(cell["Id"], force=True)


@pytest.fixture(scope="module")
def shop(stack):
    tenant, allowed = stack.tenant("shop"), {"timeout_s": 300, "memory_mb": 64}
    tenant.publish("pay", SKILL, limits=allowed)
    tenant.publish("look", SKILL, limits=allowed, idempotent=True)
    return tenant


@pytest.fixture(autouse=True)
def _nothing_leaks(stack):
    yield
    until(lambda: not services.leftovers(stack))


@pytest.fixture
def witness(stack):
    with Witness(stack.environment.get("DOCKER_HOST") or "unix:///var/run/docker.sock") as watching:
        yield watching


@pytest.fixture
def worker(stack, shop, witness):
    with Worker(stack, DOCKER_HOST=witness.host) as running:
        yield running
        # What a failed test left running would hold up the drain.
        for call_id in stack.redis.zrange("sc:leases", 0, -1):
            shop.client().cancel(call_id.decode())


@pytest.fixture
def records(stack):
    """For a test that plays a worker, to stop it between two steps."""
    settings = SimpleNamespace(redis_replicas=0, redis_url=SecretStr("redis://"))
    cipher = Cipher(stack.settings["data_key"])
    values = LargeValues(stack.redis, cipher, MemoryStore())
    return Records(stack.redis, cipher, Replication(stack.redis, settings), values)


def send(shop, skill, tag, sleep=0):
    envelope = shop.call(skill, {"tag": tag, "sleep": sleep}, wait_s=0)
    assert envelope.status == "queued", envelope
    return envelope.call_id


def begin(shop, witness, skill, tag, sleep=FOREVER):
    call_id = send(shop, skill, tag, sleep)
    until(lambda: tag in witness.ran, 90)
    return call_id


def end(shop, call_id):
    """Its outcome and attempts, on which the audit log must agree."""
    envelope = shop.client().wait(call_id, 90)
    outcome = envelope.error.code if envelope.error else envelope.status
    assert [event["outcome"] for event in final_events(shop, call_id)] == [outcome]
    return outcome, envelope.attempts


def pop(stack, call_id):
    assert stack.redis.lmove(QUEUE, DELIVERED) == call_id.encode()


@contextmanager
def configured(stack, name, value):
    before = stack.redis.config_get(name)[name]
    stack.redis.config_set(name, value)
    try:
        yield
    finally:
        stack.redis.config_set(name, before)


def test_a_call_popped_by_a_worker_that_died_before_its_claim_still_runs(stack, shop, witness):
    call_id = send(shop, "pay", "popped")
    pop(stack, call_id)
    with Worker(stack, DOCKER_HOST=witness.host):
        assert end(shop, call_id) == ("success", 1)
    assert witness.ran == ["popped"]


def test_a_killed_workers_calls_are_settled_with_no_worker_left(stack, shop, witness):
    with Worker(stack, DOCKER_HOST=witness.host) as worker:
        started, harmless = begin(shop, witness, "pay", "started"), begin(shop, witness, "look", "harmless")
        # The third call is claimed, and gets neither a cell nor its input.
        witness.stall_starts.set()
        waiting = send(shop, "pay", "waiting")
        until(lambda: stack.redis.hmget(f"sc:call:{waiting}", "state", "started") == [b"running", b"0"])
        worker.kill()
    witness.stall_starts.clear()
    assert end(shop, started) == ("outcome_unknown", 1)
    until(lambda: {shop.client().wait(one, 0).status for one in (harmless, waiting)} == {"queued"})
    until(lambda: not stack.cells(), 90)

    with Worker(stack, DOCKER_HOST=witness.host):
        assert end(shop, waiting) == ("success", 2)
        until(lambda: witness.ran.count("harmless") == 2)
        assert shop.client().cancel(harmless).attempts == 2
    assert sorted(witness.ran) == ["harmless", "harmless", "started", "waiting"]


def test_a_worker_paused_past_its_lease_cannot_change_the_answer(stack, shop, witness):
    worker = Worker(stack, DOCKER_HOST=witness.host)

    class Tripwire(list):
        def append(self, tag):
            # The skill succeeds, and its result waits for the worker to wake.
            if tag == "paused":
                worker.signal(signal.SIGSTOP)
            super().append(tag)

    witness.ran = Tripwire()
    with worker:
        call_id = begin(shop, witness, "pay", "paused", sleep=0)
        assert end(shop, call_id) == ("outcome_unknown", 1)
        worker.signal(signal.SIGCONT)
        until(lambda: "lease lost" in worker.log.read_text())
        assert end(shop, call_id) == ("outcome_unknown", 1)
        assert end(shop, send(shop, "pay", "after")) == ("success", 1)
    assert witness.ran == ["paused", "after"]


def test_a_worker_that_stalls_after_its_claim_does_not_start_an_answered_call(stack, shop, records):
    call_id = send(shop, "pay", "stalled")
    pop(stack, call_id)
    active_calls = ActiveCalls(records)
    with active_calls.track(records.claim(call_id, SkillJob).lease) as call:
        assert end(shop, call_id) == ("outcome_unknown", 1)
        with pytest.raises(SkillcellError), active_calls.running(call, cell=None):
            pass
        assert not call.input_received


def test_a_mark_that_arrives_late_does_not_make_a_started_call_look_unstarted(stack, shop, records):
    call_id = send(shop, "pay", "marked")
    pop(stack, call_id)
    lease = records.claim(call_id, SkillJob).lease
    assert records.set_started(lease, started=False)
    assert records.set_started(lease, started=True)
    lease.marks_sent = 0
    records.set_started(lease, started=False)
    stack.redis.zadd("sc:leases", {call_id: 1})
    assert end(shop, call_id) == ("outcome_unknown", 1)


def test_eight_calls_that_outlast_a_lease_and_are_delivered_twice_run_eight_times(stack, shop, witness, worker):
    tags = [f"long{number}" for number in range(8)]
    with Worker(stack, DOCKER_HOST=witness.host):
        ids = [send(shop, "pay", tag, limits.LEASE_S + 2) for tag in tags]
        stack.redis.rpush(QUEUE, *ids)
        until(lambda: len(witness.ran) >= 8, 90)
        stack.redis.rpush(QUEUE, *ids)
        assert [end(shop, call_id) for call_id in ids] == [("success", 1)] * 8
    assert sorted(witness.ran) == tags


@pytest.mark.parametrize(
    ("name", "value"), [("maxmemory-policy", "allkeys-lru"), ("appendfsync", "everysec"), ("appendonly", "no")]
)
def test_a_redis_that_could_forget_is_refused(stack, shop, name, value):
    def refusal():
        envelope = shop.call("look", {"tag": "early"}, wait_s=0)
        if not envelope.error:
            shop.client().cancel(envelope.call_id)
        return envelope.error

    with configured(stack, name, value), Worker(stack) as worker, Dispatcher(stack) as dispatcher:
        for service in (worker, dispatcher):
            assert service.process.wait(60) == 1
            assert name in json.loads(service.log.read_text().splitlines()[-1])["hint"]
        assert name in until(refusal).hint
    assert refusal() is None


def test_a_full_redis_refuses_new_calls_and_accepted_ones_finish(stack, shop, witness):
    tags = [f"full{number:02}" for number in range(20)]
    ids = [send(shop, "pay", tag) for tag in tags]
    # A starting worker tries to remove a dead one from RQ's list, which a full Redis refuses.
    stack.redis.sadd("rq:workers:skillcell", "rq:worker:dead")
    with configured(stack, "maxmemory", 1):
        refused = shop.call("pay", {"tag": "refused"}).error
        assert (refused.code, refused.kind, refused.message) == ("unavailable", "retryable", "Redis is full.")
        with pytest.raises(SkillcellError, match="Redis is full: it uses"):
            stack.operator.request("GET", "/readyz")
        with Worker(stack, DOCKER_HOST=witness.host, SKILLCELL_SLOTS="2"):
            assert [end(shop, call_id) for call_id in ids] == [("success", 1)] * 20
    # The dispatcher works out each tenant's share from the limit as it last read it.
    until(lambda: shop.call("pay", {"tag": "room"}, queue_timeout_s=1).error.code == "queue_timeout")
    assert sorted(witness.ran) == tags


def test_results_and_cancellation_arrive_after_redis_was_killed(stack, shop, witness, worker):
    doomed, running = begin(shop, witness, "pay", "doomed"), begin(shop, witness, "pay", "running", sleep=2)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(shop.client().wait, doomed, 90)
        # Its watcher is this dispatcher either way, so only the request needs to have arrived.
        until(lambda: waiting.running() and shop.client().wait(doomed, 0.2))
        old = services.redis_container(stack)
        services.kill_redis(stack)
        until(lambda: services.redis_container(stack) != old)
        services.await_redis(stack)
        assert end(shop, running) == ("success", 1)
        shop.client().cancel(doomed)
        assert waiting.result().error.code == "cancelled"
    assert end(shop, send(shop, "pay", "after")) == ("success", 1)
    assert witness.ran == ["doomed", "running", "after"]


def test_results_and_cancellation_arrive_with_no_subscriber(stack, shop, witness, worker):
    stack.redis.execute_command("ACL SETUSER default -subscribe")
    try:
        stack.redis.client_kill_filter(_type="pubsub")
        assert not stack.redis.pubsub_channels()
        with ThreadPoolExecutor() as pool:
            # Sooner than the end of its wait, at which the record would be read anyway.
            assert pool.submit(shop.data, "pay", {"tag": "deaf"}, wait_s=FOREVER).result(90)["tag"] == "deaf"
        assert shop.client().cancel(begin(shop, witness, "pay", "doomed")).error.code == "cancelled"
    finally:
        stack.redis.execute_command("ACL SETUSER default +subscribe")
    until(stack.redis.pubsub_channels)


def test_a_redis_that_stalls_for_longer_than_a_lease_costs_no_call(stack, shop, witness, worker):
    call_id, container = begin(shop, witness, "pay", "patient"), services.redis_container(stack)
    # The reaper is certain to be heard before the worker.
    worker.signal(signal.SIGSTOP)
    stack.engine.api.pause(container)
    time.sleep(limits.LEASE_S + 1)
    stack.engine.api.unpause(container)
    services.await_redis(stack)
    worker.signal(signal.SIGCONT)
    until(lambda: (stack.redis.zscore("sc:leases", call_id) or float("inf")) > time.time() * 1000)
    assert shop.client().cancel(call_id).error.code == "cancelled"


def test_mass_disconnects_never_cross_results(stack, shop, witness, worker):
    agents = callers.Callers([stack.url], {shop.name: shop.client().token})
    calls, address = callers.plan(7, 400, [shop.name]), urlsplit(stack.url)

    def hang_up(number):
        body = json.dumps({"skill": "look", "args": {"tag": f"gone{number}"}})
        head = f"POST /v1/calls HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {shop.client().token}\r\n"
        with socket.create_connection((address.hostname, address.port)) as connection:
            connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())

    with ThreadPoolExecutor(24) as pool:
        made = [pool.submit(agents.make, call) for call in calls]
        for number in range(0, len(calls), 20):
            made[number].result()
            until(lambda: stack.redis.client_kill_filter(_type="normal", skipme=True))
            stack.redis.client_kill_filter(_type="pubsub")
            for extra in range(5):
                hang_up(number + extra)
        for one in made:
            one.result()
    until(lambda: not services.leftovers(stack))
    stranger = shop.client("clerk")
    assert verdict.results(calls, lambda _: stranger)["answered success"] == sum(bool(one.envelope) for one in calls)
    assert verdict.runs(calls, [witness])["idempotent calls run again"] == 0


def skewed(hours):
    return {
        "LD_PRELOAD": "/usr/$LIB/faketime/libfaketime.so.1",
        "FAKETIME": f"{hours:+}h",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }


@pytest.mark.parametrize("hours", [5, -5])
def test_clocks_that_are_hours_off_cause_no_false_timeouts(stack, shop, witness, hours):
    told = subprocess.check_output([sys.executable, "-c", "import time; print(time.time())"], env=skewed(hours))
    assert round((float(told) - time.time()) / 3600) == hours
    retention = {"SKILLCELL_RESULT_RETENTION_S": "600", "SKILLCELL_RESULT_HOT_S": "1"}
    with (
        Dispatcher(stack, **skewed(-hours), **retention) as dispatcher,
        Worker(stack, DOCKER_HOST=witness.host, **skewed(hours)),
    ):
        services.await_dispatcher(dispatcher.url)
        client = Client(dispatcher.url, shop.client().token)
        # Long enough for that dispatcher's reaper to look at the lease.
        envelope = client.call("pay", {"tag": "skewed", "sleep": 4}, queue_timeout_s=90, wait_s=90)
        assert (envelope.status, envelope.attempts) == ("success", 1), envelope
        assert 4000 <= envelope.execution_time_ms < 600_000
        until(lambda: not stack.redis.exists(f"sc:call:{envelope.call_id}"))
        assert client.wait(envelope.call_id) == envelope
    (event,) = final_events(shop, envelope.call_id)
    assert round((datetime.fromisoformat(event["time"]).timestamp() - time.time()) / 3600) == hours


def test_the_next_call_succeeds_after_the_engine_was_killed(stack, shop):
    with PrivateEngine() as engine, Witness(engine.host) as witness:
        engine.forward(stack.ports["registry"])
        with Worker(stack, DOCKER_HOST=witness.host):
            cut_off = begin(shop, witness, "pay", "cut-off")
            assert end(shop, send(shop, "pay", "warm")) == ("success", 1)
            engine.kill()
            assert end(shop, cut_off) == ("outcome_unknown", 1)
            meanwhile = send(shop, "pay", "meanwhile")
            engine.start()
            assert end(shop, send(shop, "pay", "next"))[0] == "success"
            assert end(shop, meanwhile)[0] == "success"
        assert sorted(witness.ran) == ["cut-off", "meanwhile", "next", "warm"]
        assert [one["State"] for one in engine.containers()] == []


def test_sigterm_lets_a_worker_finish_its_calls_and_leave_no_cell(stack, shop, witness):
    with Worker(stack, DOCKER_HOST=witness.host, SKILLCELL_SLOTS="1") as worker:
        held = begin(shop, witness, "pay", "held", sleep=2)
        worker.signal(signal.SIGTERM)
        left = send(shop, "pay", "left")
        assert worker.process.wait(60) == 0
    assert end(shop, held) == ("success", 1)
    assert not stack.cells()
    assert shop.client().cancel(left).attempts == 0


def test_sigterm_makes_a_dispatcher_tell_its_callers_how_their_calls_stand(stack, shop, witness, worker):
    with Dispatcher(stack) as dispatcher, ThreadPoolExecutor() as pool:
        services.await_dispatcher(dispatcher.url)
        client = Client(dispatcher.url, shop.client().token)
        waiting = pool.submit(client.call, "pay", {"tag": "drained", "sleep": FOREVER}, wait_s=FOREVER)
        until(lambda: witness.ran, 90)
        dispatcher.signal(signal.SIGTERM)
        envelope = waiting.result(60)
        dispatcher.process.wait(60)
    assert envelope.status == shop.client().wait(envelope.call_id, 0).status == "running"
    assert shop.client().cancel(envelope.call_id).error.code == "cancelled"
