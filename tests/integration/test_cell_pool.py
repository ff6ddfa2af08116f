"""The life of cells and images, on a worker with room for one cell."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from docker.errors import APIError

from skillcell import Client
from tests.support.stack import until

CODE = """
import os, subprocess
def run(args):
    if "sleep" in args:
        subprocess.run(["sleep", str(args["sleep"])])
    return os.readlink("/proc/self/ns/pid") + open("/proc/1/stat").read().split()[21]
"""


@pytest.fixture(scope="module")
def tenant(tight):
    tenant = tight.tenant("pool")
    for name in ("one", "two"):
        # Images are reproducible, so another run on this engine would hold the same one.
        tenant.publish(name, CODE, limits={"memory_mb": 128}, description=tight.settings["installation"])
    return tenant


def test_the_pool_is_bounded_by_memory_and_a_busy_skill_starves_no_other(tenant):
    stop, counts, token = threading.Event(), [], tenant.token()["token"]

    def keep_busy():
        client = Client(tenant.stack.url, token)
        while not stop.is_set():
            assert client.call("one", {"sleep": 0.05}, wait_s=120).status == "success"
            counts.append(len(tenant.stack.cells()))

    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(keep_busy) for _ in range(4)]
        try:
            until(lambda: len(counts) > 4)
            tenant.data("two", wait_s=60)
        finally:
            stop.set()
    for caller in callers:
        caller.result()
    assert max(counts) == 1


def test_a_skill_that_can_never_fit_is_told_so(tenant):
    tenant.publish("large", CODE, limits={"memory_mb": 256})
    error = tenant.call("large").error
    assert error.code == "out_of_memory"
    assert "pool_memory_mb" in error.hint


def test_a_cell_in_use_is_recycled_by_age(tenant):
    first = tenant.data("one")
    until(lambda: tenant.data("one") != first)


def test_c5_idle_cells_and_unused_images_expire(tenant):
    stack = tenant.stack
    tenant.data("one")
    image = until(stack.cells)[0]["ImageID"]
    until(lambda: not stack.cells())
    until(lambda: image not in stack.engine.api.images(quiet=True, all=True))
    tenant.data("one")


def test_c1_a_killed_worker_leaves_no_cell(tenant):
    stack = tenant.stack
    tenant.call("one", {"sleep": 600}, wait_s=0)

    def sleeping():
        with suppress(APIError):  # A cell may go between the two requests.
            return [one["Id"] for one in stack.cells() if len(stack.engine.api.top(one)["Processes"]) == 3]

    cell = until(sleeping)[0]
    os.kill(stack.pids("worker")[0], signal.SIGKILL)
    until(lambda: cell not in [one["Id"] for one in stack.cells()], 25)
