"""The audit log's tables."""

import sqlite3
from pathlib import Path

import sqlalchemy as sql

from skillcell.contract import SkillcellError

FORMAT = 1
_LOCK = 0x536B436C

metadata = sql.MetaData()

# One row. Updating it is the lock that lets many sealers share a database.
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
    # The event as JSON: exactly the bytes that are hashed.
    sql.Column("leaf", sql.Text, nullable=False),
    sql.Column("nodes", sql.LargeBinary, nullable=False),
)

payloads = sql.Table(
    "payloads",
    metadata,
    sql.Column("id", sql.String(32), primary_key=True),
    sql.Column("sealed", sql.LargeBinary, nullable=False),
)

checkpoints = sql.Table(
    "checkpoints",
    metadata,
    sql.Column("tenant", sql.String(64), primary_key=True),
    sql.Column("size", sql.BigInteger, primary_key=True),
    sql.Column("note", sql.Text, nullable=False),
)

# The rest only help to find and count things. The tree vouches for none of them.
traces = sql.Table(
    "traces",
    metadata,
    sql.Column("tenant", sql.String(64), primary_key=True),
    sql.Column("trace_id", sql.String(32), primary_key=True),
    sql.Column("seq", sql.BigInteger, primary_key=True),
)

usage = sql.Table(
    "usage",
    metadata,
    sql.Column("tenant", sql.String(64), primary_key=True),
    # In UTC, as YYYY-MM-DD.
    sql.Column("day", sql.String(10), primary_key=True),
    *(sql.Column(name, sql.String(64), primary_key=True) for name in ("agent", "skill", "version")),
    *(
        sql.Column(name, sql.BigInteger, nullable=False)
        for name in ("calls", "errors", "latency_ms", "max_latency_ms", "worker_ms", "success_ms")
    ),
)


def unavailable(error: Exception) -> SkillcellError:
    reason = str(getattr(error, "orig", error)).partition("\n")[0]
    hint = "Check SKILLCELL_AUDIT_URL, and that the server runs."
    return SkillcellError("unavailable", f"The audit database is not available: {reason}", hint)


def open_database(url: str | None, state: Path) -> sql.Engine:
    if url is None:
        (state / "audit.db").touch(0o600)
    try:
        target = url or sql.URL.create("sqlite", database=str(state / "audit.db"))
        engine = sql.create_engine(target, hide_parameters=True, pool_pre_ping=bool(url))
        if engine.dialect.name == "sqlite":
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
