"""Erasure holds the log's write lock only briefly, and still leaves nothing behind."""

import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
import sqlalchemy as sql

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.audit import Filter
from skillcell.dispatcher.audit import database, erasure
from tests.support.audit import event, open_log


@pytest.fixture
def log(tmp_path):
    log = open_log(tmp_path)
    log.append([(event("t", "noted", agent="bot"), b"private!" * size) for size in (50, 50, 50, 50, 500, 50)])
    return log


@pytest.fixture
def reader(log, tmp_path):
    """A connection in the middle of a read."""
    with closing(sqlite3.connect(tmp_path / "audit.db")) as connection:
        connection.execute("BEGIN")
        connection.execute("SELECT count(*) FROM entries").fetchall()
        yield connection


def erase(log):
    return erasure.erase(log, "t", Filter(agent="bot"), lambda _: None)


def test_one_transaction_deletes_a_bounded_number_of_bytes(log, monkeypatch):
    monkeypatch.setattr(limits, "ERASED_BYTES", 1000)
    deleted = []

    @sql.event.listens_for(log.engine, "after_cursor_execute")
    def note(connection, cursor, statement, *_):
        if statement.startswith("DELETE"):
            deleted.append(cursor.rowcount)

    assert erase(log) == 6
    assert deleted == [2, 2, 1, 1]


def test_others_write_while_erasure_waits_for_a_reader_and_then_nothing_is_left(log, reader, tmp_path, monkeypatch):
    def pause(_):
        log.append([(event("other", "noted"), None)])
        reader.rollback()

    monkeypatch.setattr(database, "time", SimpleNamespace(monotonic=time.monotonic, sleep=pause))
    assert erase(log) == 6
    assert log.newest("other")[0] == 1
    assert not any(b"private!" in file.read_bytes() for file in tmp_path.glob("audit.db*"))


def test_erasure_fails_if_a_reader_keeps_the_data_in_the_write_ahead_log(log, reader, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_S", 0)
    with pytest.raises(SkillcellError, match="too busy to wipe"):
        erase(log)
