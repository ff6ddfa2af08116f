"""Opens the audit database, and brings its tables up to date first."""

import sqlite3
import time
from pathlib import Path

import sqlalchemy as sql

from skillcell.contract import SkillcellError
from skillcell.dispatcher.audit import migrations

_BUSY_S = 30
# How long one try at emptying the write-ahead log waits for readers, and the pause before the next.
_CHECKPOINT_BUSY_MS = 50
_CHECKPOINT_PAUSE_S = 0.2


def unavailable(error: Exception) -> SkillcellError:
    hint = "Check SKILLCELL_AUDIT_URL, and that the server runs."
    return SkillcellError("unavailable", f"The audit database is not available: {_reason(error)}", hint)


def open_database(url: str | None, state: Path) -> sql.Engine:
    """Without a URL, the database is an SQLite file in the dispatcher's state folder."""
    if url is None:
        (state / "audit.db").touch(0o600)
    try:
        target = sql.make_url(url or sql.URL.create("sqlite", database=str(state / "audit.db")))
        sqlite = target.get_backend_name() == "sqlite"
        # Each length of an IN list is a new statement. Cached, they take megabytes on every connection.
        options = {"cached_statements": 0} if sqlite else {}
        # The threads are bounded for each tenant, so the pool has no bound, which all tenants would wait behind.
        engine = sql.create_engine(
            target, connect_args=options, hide_parameters=True, pool_pre_ping=bool(url), max_overflow=-1
        )
        if sqlite:
            sql.event.listen(engine, "connect", _configure_sqlite)
        with engine.connect() as connection:
            up_to_date = migrations.is_up_to_date(connection)
    except (sql.exc.SQLAlchemyError, ImportError) as error:
        raise unavailable(error) from error
    if not up_to_date:
        _migrate(engine)
    return engine


def empty_write_ahead_log(engine: sql.Engine) -> None:
    """For SQLite. A checkpoint blocks all writers while it waits for a reader, so it is tried briefly and often."""
    deadline = time.monotonic() + _BUSY_S
    with engine.connect() as connection:
        connection.exec_driver_sql(f"PRAGMA busy_timeout={_CHECKPOINT_BUSY_MS}").close()
        try:
            while True:
                # This one does most of the copying, and blocks nobody.
                connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").close()
                is_busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
                if not is_busy:
                    return
                if time.monotonic() > deadline:
                    message = "The data is deleted, but the audit database is too busy to wipe its write-ahead log."
                    raise SkillcellError("unavailable", message, "Repeat the request.")
                time.sleep(_CHECKPOINT_PAUSE_S)
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout={_BUSY_S * 1000}").close()


def _migrate(engine: sql.Engine) -> None:
    try:
        migrations.migrate(engine)
    except sql.exc.SQLAlchemyError as error:
        message = f"The audit database could not be migrated: {_reason(error)}"
        hint = "No migration is left half done. Check that its user may create and alter tables, and start again."
        raise SkillcellError("unavailable", message, hint) from error


def _reason(error: Exception) -> str:
    return str(getattr(error, "orig", error)).partition("\n")[0]


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute(f"PRAGMA busy_timeout={_BUSY_S * 1000}")
    _use_write_ahead_log(connection)
    connection.execute("PRAGMA synchronous=FULL")
    # What is erased must not linger in free pages.
    connection.execute("PRAGMA secure_delete=ON")


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """If two processes switch a new file at the same moment, SQLite fails one at once, whatever its busy timeout."""
    deadline = time.monotonic() + _BUSY_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL").close()
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
        time.sleep(0.01)
