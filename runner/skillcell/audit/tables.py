"""The audit log's tables."""

import sqlite3
from pathlib import Path

import sqlalchemy as sql

from skillcell.contract import SkillcellError

FORMAT = 1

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


def open_database(url: str | None, state: Path) -> sql.Engine:
    if url is None:
        (state / "audit.db").touch(0o600)
    engine = sql.create_engine(url or sql.URL.create("sqlite", database=str(state / "audit.db")), hide_parameters=True)
    if engine.dialect.name == "sqlite":
        sql.event.listen(engine, "connect", _durable)
    with engine.begin() as connection:
        metadata.create_all(connection)
        found = connection.scalar(sql.select(meta.c.format))
        if found is None:
            connection.execute(meta.insert().values(id=1, format=FORMAT))
        elif found != FORMAT:
            raise SkillcellError("unavailable", "A newer Skillcell wrote the audit log.", "Upgrade this dispatcher.")
    return engine


def _durable(connection: sqlite3.Connection, _: object) -> None:
    connection.executescript("PRAGMA busy_timeout=30000; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;")
