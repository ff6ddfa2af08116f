"""The bounds on stored files, and when the object store is used for large values."""

import shutil

import obstore
import pytest
import redis
from obstore.store import LocalStore, MemoryStore
from structlog.testing import capture_logs

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.files.large_values import LargeValues, is_reference
from skillcell.core.files.records import FileRecords
from skillcell.core.redis_store import keys
from skillcell.core.settings import ServiceSettings
from tests.support.bare_redis import bare_redis

CIPHER = Cipher("11" * 32)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with bare_redis(tmp_path_factory.mktemp("redis")) as address:
        yield address


@pytest.fixture
def connection(address):
    with redis.Redis(**address) as connection:
        connection.flushall()
        yield connection


@pytest.fixture
def records(connection, monkeypatch):
    monkeypatch.setattr(limits, "TENANT_FILES", 8)
    return FileRecords(connection, CIPHER, ServiceSettings.model_construct(file_quota_mb=1))


@pytest.mark.parametrize(
    ("size", "fit", "bound", "cause"), [(0, 8, "files", "8 files"), (256 * limits.KB, 4, "bytes", "1 MB")]
)
def test_an_agent_leaves_a_part_of_its_tenants_files_to_the_others(records, size, fit, bound, cause):
    ids = []
    for agent, count, refused in (("greedy", fit * 3 // 4, "agent"), ("quiet", fit // 4, "tenant")):
        ids += [records.reserve("acme", agent, size) for _ in range(count)]
        with pytest.raises(SkillcellError, match=f"{refused.title()} .* {cause}") as caught:
            records.reserve("acme", agent, size)
        assert (caught.value.error.code, caught.value.error.rule) == ("quota_exceeded", f"{refused}-{bound}")
    assert records.reserve("other", "greedy", size)
    records.forget([ids[0].encode()])
    assert records.reserve("acme", "greedy", size)


def test_a_file_from_before_files_were_counted_expires_without_changing_a_count(records, connection):
    connection.hset(keys.FILE_PREFIX + "old", mapping={"tenant": "acme", "size": 5000})
    connection.hset(keys.FILE_BYTES, "acme", 5000)
    connection.zadd(keys.FILE_EXPIRY, {"old": 1})
    new = records.reserve("acme", "bot", 6000).encode()
    records.forget([file.id for file in records.expired()])
    assert connection.hgetall(keys.FILE_COUNTS) == {b"acme": b"1", b"acme/bot": b"1"}
    assert connection.hgetall(keys.FILE_BYTES) == {b"acme": b"6000", b"acme/bot": b"6000"}
    records.forget([new, new])
    assert (connection.hgetall(keys.FILE_COUNTS), connection.hgetall(keys.FILE_BYTES)) == ({}, {b"acme": b"0"})


def dispatcher_with(connection, objects):
    values = LargeValues(connection, CIPHER, objects)
    values.announce_as_dispatcher()
    return values


def worker_with(connection, objects):
    values = LargeValues(connection, CIPHER, objects)
    values.announce_as_worker()
    return values


def uses_store(values):
    return is_reference(values.store("acme", "0" * 32, b"x" * limits.MB))


@pytest.mark.parametrize("service_with", [worker_with, dispatcher_with])
def test_large_values_stay_in_redis_while_a_service_has_another_store(connection, service_with):
    objects = MemoryStore()
    worker = worker_with(connection, objects)
    assert not uses_store(worker)
    dispatcher = dispatcher_with(connection, objects)
    assert all(map(uses_store, (worker, dispatcher, dispatcher_with(connection, objects))))

    remote = service_with(connection, MemoryStore())
    with capture_logs() as logged:
        assert not any(map(uses_store, (remote, remote)))
    assert [(one["log_level"], "FILES_URL" in one["hint"]) for one in logged] == [("error", True)]
    assert not any(map(uses_store, (worker, dispatcher)))

    connection.zadd(keys.OBJECT_STORES, dict.fromkeys(connection.zrange(keys.OBJECT_STORES, 0, -1), 1))
    dispatcher.announce_as_dispatcher()
    assert all(map(uses_store, (worker, dispatcher)))


def test_a_store_is_used_again_once_it_is_restored_or_emptied(connection, tmp_path):
    dispatcher_with(connection, LocalStore(tmp_path / "old", mkdir=True))
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    dispatcher = dispatcher_with(connection, LocalStore(tmp_path / "new"))
    assert uses_store(dispatcher)
    shutil.rmtree(tmp_path / "new/_values")
    dispatcher.announce_as_dispatcher()
    assert uses_store(dispatcher)


def test_a_store_that_is_away_at_the_start_is_used_once_it_is_back(connection, monkeypatch):
    def fail(*_):
        raise OSError("Connection refused")

    dispatcher = LargeValues(connection, CIPHER, MemoryStore())
    with monkeypatch.context() as away:
        away.setattr(obstore, "list", fail)
        with pytest.raises(SkillcellError, match="refused"):
            dispatcher.announce_as_dispatcher()
    assert not uses_store(dispatcher)
    dispatcher.announce_as_dispatcher()
    assert uses_store(dispatcher)
