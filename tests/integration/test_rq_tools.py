"""RQ's own tools can look at the queue without harming a call. Each test starts the worker that it needs."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis
import rq

from tests.chaos.services import Worker
from tests.support.stack import ROOT, Stack, until

PASSWORD = "only-for-looking"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("home")).running("--workers", 0) as running:
        yield running


@pytest.fixture(scope="module")
def shop(stack):
    tenant = stack.tenant("shop")
    tenant.publish("nap", "import time\ndef run(args): time.sleep(args.get('s', 0))", limits={"timeout_s": 300})
    return tenant


@pytest.fixture(scope="module")
def url(stack):
    """Redis's address, for the user that the docs give to RQ's tools."""
    line = re.search(r"user rq-viewer [^`]*", (ROOT / "docs/rq.md").read_text())[0]
    stack.redis.execute_command("ACL", "SETUSER", *line.replace("PASSWORD", PASSWORD).split()[1:])
    return f"redis://rq-viewer:{PASSWORD}@127.0.0.1:{stack.ports['redis']}"


@pytest.fixture
def queue(url):
    with redis.Redis.from_url(url) as connection:
        yield rq.Queue("skillcell", connection=connection, serializer="json")


@pytest.fixture
def send(stack, shop):
    """Sends a call without waiting. Afterwards it ends every such call, and checks that none left a job behind."""
    sent = []

    def send(args=None, **options):
        sent.append(shop.call("nap", args, wait_s=0, **options).call_id)
        return sent[-1]

    yield send
    for call_id in sent:
        shop.client().cancel(call_id)
    until(lambda: not stack.redis.keys("rq:job:*"))


def rq_info(url, *options):
    command = [Path(sys.executable).with_name("rq"), "info", "--url", url, *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def look(queue):
    """What dashboards do."""
    queue.get_jobs()
    for job_id in queue.job_ids + queue.intermediate_queue.get_job_ids():
        queue.fetch_job(job_id)
    rq.Worker.all(queue=queue)
    for name in ("started", "finished", "failed", "deferred", "scheduled", "canceled"):
        assert getattr(queue, f"{name}_job_registry").count == 0


def test_calls_that_were_looked_at_stay_queued_and_run_once(stack, shop, url, queue, send):
    first, second = send(), send()
    look(queue)
    rq_info(url)
    with_pickle = rq.Queue("skillcell", connection=queue.connection)
    assert [job.id for job in with_pickle.get_jobs()] == queue.job_ids == [first]
    with Worker(stack):
        ended = [shop.client().wait(call_id, 90) for call_id in (first, second)]
    assert [(envelope.status, envelope.attempts) for envelope in ended] == [("success", 1)] * 2


def test_a_listed_job_shows_nothing_of_its_call(stack, queue, send):
    call_id = send({"card": "4242-4242"})
    (job,) = queue.get_jobs()
    assert (job.id, job.get_status(), list(job.args), job.kwargs, job.meta) == (call_id, "queued", [], {}, {})
    assert not re.search("4242|shop|nap|bot", repr(stack.redis.hgetall(job.key)))


def test_a_call_has_its_job_before_it_reaches_the_queue(queue, send):
    """Otherwise `fetch_job` could find none, and then remove the id just after it was queued."""
    send()
    in_backlog = send()
    assert in_backlog not in queue.job_ids
    assert queue.fetch_job(in_backlog).id == in_backlog


def test_a_call_that_ends_without_a_worker_leaves_no_job(shop, queue, send):
    cancelled, overdue = send(), send(queue_timeout_s=1)
    assert queue.fetch_job(cancelled)
    assert shop.client().cancel(cancelled).error.code == "cancelled"
    assert shop.client().wait(overdue, 30).error.code == "queue_timeout"
    assert [queue.fetch_job(call_id) for call_id in (cancelled, overdue)] == [None, None]


def test_calls_that_were_stored_without_jobs_get_them(stack, shop, queue, send):
    first, second = send(), send()
    stack.redis.delete(f"rq:job:{first}", f"rq:job:{second}")
    until(lambda: stack.redis.exists(f"rq:job:{first}"), 10)
    shop.client().cancel(first)
    assert [job.id for job in queue.get_jobs()] == [second]


def test_rq_info_shows_the_queue_when_there_is_no_worker(url, send):
    send()
    until(lambda: "queue skillcell 1," in rq_info(url, "--raw"), 10)


def test_rq_info_shows_each_worker_and_keeps_showing_a_busy_one(stack, shop, url, queue, send):
    def states():
        return sorted(re.findall(r"(?m)^worker .* (\S+) skillcell\.", rq_info(url, "--raw", "skillcell")))

    with Worker(stack), Worker(stack):
        until(lambda: states() == ["idle", "idle"])
        call_id = send({"s": 200})
        try:
            until(lambda: states() == ["busy", "idle"])
            # The registrations expire, as they would in a long call if a busy worker did not renew its own.
            stack.redis.delete(*rq.Worker.all_keys(queue=queue))
            until(lambda: states() == ["busy", "idle"])
        finally:
            shop.client().cancel(call_id)
    assert rq.Worker.count(queue=queue) == 0


def test_calls_succeed_at_the_first_attempt_while_a_dashboard_polls(stack, shop, queue):
    done = threading.Event()

    def poll():
        while not done.is_set():
            look(queue)

    with Worker(stack, SKILLCELL_SLOTS="1"), ThreadPoolExecutor(5) as threads:
        assert shop.call("nap").status == "success"
        polling = threads.submit(poll)
        try:
            ended = list(threads.map(lambda _: shop.call("nap", queue_timeout_s=20), range(60)))
        finally:
            done.set()
        polling.result()
    assert {(envelope.status, envelope.attempts) for envelope in ended} == {("success", 1)}
    assert stack.redis.keys("rq:job:*") == []
