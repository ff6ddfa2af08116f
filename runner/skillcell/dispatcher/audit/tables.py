"""The audit log's tables."""

import sqlite3
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from skillcell.contract import SkillcellError

FORMAT = 1
_LOCK = 0x536B436C

_NAME = sql.String(64)
metadata = sql.MetaData()

# One row. Updating it is the lock that lets many appenders share a database.
meta = sql.Table(
    "meta",
    metadata,
    sql.Column("id", sql.Integer, primary_key=True),
    sql.Column("format", sql.Integer, nullable=False),
)

entries = sql.Table(
    "entries",
    metadata,
    sql.Column("tenant", sql.String(64), primary_key=True),
    sql.Column("seq", sql.BigInteger, primary_key=True),
    sql.Column("id", sql.String(32), nullable=False, unique=True),
    sql.Column("call_id", sql.Text, index=True),
    sql.Column("time_ms", sql.BigInteger, nullable=False),
    # The event as JSON: exactly the bytes that are hashed.
    sql.Column("leaf", sql.Text, nullable=False),
    sql.Column("nodes", sql.LargeBinary, nullable=False),
)

payloads = sql.Table(
    "payloads",
    metadata,
    sql.Column("tenant", sql.String(64), primary_key=True),
    sql.Column("seq", sql.BigInteger, primary_key=True),
    sql.Column("sealed", sql.LargeBinary, nullable=False),
)

checkpoints = sql.Table(
    "checkpoints",
    metadata,
    sql.Column("tenant", sql.String(64), primary_key=True),
    sql.Column("size", sql.BigInteger, primary_key=True),
    sql.Column("note", sql.Text, nullable=False),
)
# The checkpoints at which a key handed over to the next.
handovers = sql.Table(
    "handovers",
    metadata,
    sql.Column("tenant", sql.String(64), primary_key=True),
    sql.Column("size", sql.BigInteger, primary_key=True),
    sql.Column("note", sql.Text, nullable=False),
    sql.Column("old_key", sql.Text, nullable=False),
)

# The rest only help to find and count things. The tree vouches for none of them.
traces = sql.Table(
    "traces",
    metadata,
    sql.Column("tenant", sql.String(64), primary_key=True),
    sql.Column("trace_id", sql.String(32), primary_key=True),
    sql.Column("seq", sql.BigInteger, primary_key=True),
)


def _tally(name: str, keys: dict[str, sql.types.TypeEngine[Any]], *figures: str) -> sql.Table:
    columns = [sql.Column(key, kind, primary_key=True) for key, kind in {"tenant": _NAME, **keys}.items()]
    numbers = (sql.Column(one, sql.BigInteger, nullable=False, server_default="0") for one in figures)
    return sql.Table(name, metadata, *columns, *numbers)


# For each block of entries: its first and last time, and for each term which of its entries have it.
blocks = _tally("blocks", {"block": sql.BigInteger()}, "min_time_ms", "max_time_ms")
terms = _tally("terms", {"term": _NAME, "block": sql.BigInteger()})
terms.append_column(sql.Column("bits", sql.LargeBinary, nullable=False))

_OF_CALLS = ("calls", "errors", "latency_ms", "max_latency_ms")
# A day is in UTC, as YYYY-MM-DD. A minute is counted from 1970.
usage = _tally(
    "usage", dict.fromkeys(("day", "agent", "skill", "version"), _NAME), *_OF_CALLS, "worker_ms", "success_ms"
)
minutes = _tally("minutes", {"minute": sql.BigInteger()}, *_OF_CALLS, "refused", "max_queued")
# Denials, and uses of hosts and secrets. `about` is a JSON list.
accesses = _tally("accesses", {"day": _NAME, "about": sql.Text()}, "count")


def unavailable(error: Exception) -> SkillcellError:
    reason = str(getattr(error, "orig", error)).partition("\n")[0]
    hint = "Check SKILLCELL_AUDIT_URL, and that the server runs."
    return SkillcellError("unavailable", f"The audit database is not available: {reason}", hint)


def open_database(url: str | None, state: Path) -> sql.Engine:
    if url is None:
        (state / "audit.db").touch(0o600)
    try:
        target = sql.make_url(url or sql.URL.create("sqlite", database=str(state / "audit.db")))
        sqlite = target.get_backend_name() == "sqlite"
        # Each length of an IN list is a new statement. Cached, they take megabytes on every connection.
        options = {"cached_statements": 0} if sqlite else {}
        engine = sql.create_engine(target, connect_args=options, hide_parameters=True, pool_pre_ping=bool(url))
        if sqlite:
            sql.event.listen(engine, "connect", _durable)
        found = _prepare(engine)
    except (sql.exc.SQLAlchemyError, ImportError) as error:
        raise unavailable(error) from error
    if found != FORMAT:
        raise SkillcellError("unavailable", "A newer Skillcell wrote the audit log.", "Upgrade this dispatcher.")
    return engine


def _prepare(engine: sql.Engine) -> int:
    with engine.begin() as connection:
        if engine.dialect.name == "postgresql":
            # Dispatchers may start together.
            connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_LOCK)))
        metadata.create_all(connection)
        found: int | None = connection.scalar(sql.select(meta.c.format))
        if found is None:
            connection.execute(meta.insert().values(id=1, format=FORMAT))
        return found or FORMAT


def _durable(connection: sqlite3.Connection, _: object) -> None:
    connection.executescript("PRAGMA busy_timeout=30000; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;")
    # What is erased must not linger in free pages.
    connection.execute("PRAGMA secure_delete=ON")
