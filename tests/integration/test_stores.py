"""The bounds on stored files, and when the object store is used for large values."""

import pytest
import redis

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.crypto.cipher import Cipher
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
