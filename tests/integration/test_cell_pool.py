"""The life of cells and images, on a worker with room for one cell."""

import os
import signal
import threading
import time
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
        # With a preload, a cell is not parked.
        stated = {"preload": ["json"], "description": tight.settings["installation"]}
        tenant.publish(name, CODE, limits={"memory_mb": 128}, **stated)
    return tenant


def test_an_idle_cell_is_parked_to_make_room_and_gets_its_memory_back(tight):
    tenant = tight.tenant("parking")
    for name, at_import in (("a", 0), ("b", 0), ("heavy", 60)):
        code = f"held = b'x' * ({at_import} << 20)\n{CODE}"
        tenant.publish(name, code.replace("    return", "    b'x' * (50 << 20)\n    return"), limits={"memory_mb": 128})
    first = [tenant.data(name) for name in "ab"]
    limits = [tight.engine.api.inspect_container(one)["HostConfig"]["Memory"] >> 20 for one in tight.cells()]
    assert (sorted(limits), tenant.data("a")) == ([32, 128], first[0])
    # One that holds too much to be parked makes way altogether, and its next call is none the worse.
    assert tenant.data("heavy") != [tenant.data("a"), tenant.data("heavy")][1]
    until(lambda: not tight.cells())


def test_parking_holds_up_no_call_and_spoils_no_import(tight):
    tenant = tight.tenant("parked")
    hungry = """
        import subprocess, time
        time.sleep(0.7)
        done = subprocess.run(["python3", "-c", "b'x' * (50 << 20)"])
        def run(args): return done.returncode
    """
    for name, code, memory_mb in (("hungry", hungry, 128), ("small", CODE, 128), ("large", CODE, 192)):
        tenant.publish(name, code, limits={"memory_mb": memory_mb})
    tenant.data("hungry")
    tenant.data("small")
    time.sleep(1)
    assert tenant.data("hungry") == 0
    tenant.data("small")
    # The first needs the room of the second's parked cell.
    waiting = [tenant.client().submit(name) for name in ("large", "small")]
    assert [tenant.client().wait(one.call_id, 30).status for one in waiting] == ["success"] * 2
    until(lambda: not tight.cells())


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


def test_idle_cells_and_unused_images_expire(tenant):
    stack = tenant.stack
    tenant.data("one")
    image = until(stack.cells)[0]["ImageID"]
    until(lambda: not stack.cells())
    until(lambda: image not in stack.engine.api.images(quiet=True, all=True))
    tenant.data("one")


def test_a_killed_worker_leaves_no_cell(tenant):
    stack = tenant.stack
    tenant.call("one", {"sleep": 600}, wait_s=0)

    def sleeping():
        with suppress(APIError):  # A cell may go between the two requests.
            return [one["Id"] for one in stack.cells() if len(stack.engine.api.top(one)["Processes"]) == 3]

    cell = until(sleeping)[0]
    os.kill(stack.pids("worker")[0], signal.SIGKILL)
    until(lambda: cell not in [one["Id"] for one in stack.cells()], 25)
