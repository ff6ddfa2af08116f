import asyncio

import pytest

from skillcell.core.queue import reaper
from tests.support.bare_redis import bare_redis
from tests.support.call_queue import HOUR_MS, CallQueue, Clock


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Of a Redis on which nothing else acts."""
    with bare_redis(tmp_path_factory.mktemp("redis")) as address:
        yield address


@pytest.fixture
def queue(address, monkeypatch):
    clock = Clock()
    monkeypatch.setattr(reaper, "time", clock)
    # A lease runs out only when a test says so, however slow the machine is.
    monkeypatch.setattr("skillcell.core.queue.records.LEASE_MS", HOUR_MS)
    with asyncio.Runner() as runner:
        queue = CallQueue(address, runner, clock)
        yield queue
        queue.close()
