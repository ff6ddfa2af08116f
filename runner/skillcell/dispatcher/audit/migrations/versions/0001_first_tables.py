"""The tables as the release before migrations made them. This file must never change."""

import sqlalchemy as sql
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    connection, tables = op.get_bind(), _tables()
    # A database of that release has the tables and the row already, and is left as it is.
    tables.create_all(connection, checkfirst=True)
    meta = tables.tables["meta"]
    if connection.scalar(sql.select(meta.c.id)) is None:
        connection.execute(meta.insert().values(id=1, format=1))


def _tables() -> sql.MetaData:
    metadata = sql.MetaData()
    sql.Table(
        "meta",
        metadata,
        sql.Column("id", sql.Integer, primary_key=True),
        sql.Column("format", sql.Integer, nullable=False),
    )
    sql.Table(
        "entries",
        metadata,
        sql.Column("tenant", sql.String(64), primary_key=True),
        sql.Column("seq", sql.BigInteger, primary_key=True),
        sql.Column("id", sql.String(32), nullable=False, unique=True),
        sql.Column("call_id", sql.Text, index=True),
        sql.Column("time_ms", sql.BigInteger, nullable=False),
        sql.Column("leaf", sql.Text, nullable=False),
        sql.Column("nodes", sql.LargeBinary, nullable=False),
    )
    sql.Table(
        "payloads",
        metadata,
        sql.Column("tenant", sql.String(64), primary_key=True),
        sql.Column("seq", sql.BigInteger, primary_key=True),
        sql.Column("sealed", sql.LargeBinary, nullable=False),
    )
    sql.Table(
        "checkpoints",
        metadata,
        sql.Column("tenant", sql.String(64), primary_key=True),
        sql.Column("size", sql.BigInteger, primary_key=True),
        sql.Column("note", sql.Text, nullable=False),
    )
    sql.Table(
        "handovers",
        metadata,
        sql.Column("tenant", sql.String(64), primary_key=True),
        sql.Column("size", sql.BigInteger, primary_key=True),
        sql.Column("note", sql.Text, nullable=False),
        sql.Column("old_key", sql.Text, nullable=False),
    )
    sql.Table(
        "traces",
        metadata,
        sql.Column("tenant", sql.String(64), primary_key=True),
        sql.Column("trace_id", sql.String(32), primary_key=True),
        sql.Column("seq", sql.BigInteger, primary_key=True),
    )
    sql.Table(
        "blocks",
        metadata,
        sql.Column("tenant", sql.String(64), primary_key=True),
        sql.Column("block", sql.BigInteger, primary_key=True),
        sql.Column("min_time_ms", sql.BigInteger, nullable=False, server_default="0"),
        sql.Column("max_time_ms", sql.BigInteger, nullable=False, server_default="0"),
    )
    sql.Table(
        "terms",
        metadata,
        sql.Column("tenant", sql.String(64), primary_key=True),
        sql.Column("term", sql.String(64), primary_key=True),
        sql.Column("block", sql.BigInteger, primary_key=True),
        sql.Column("bits", sql.LargeBinary, nullable=False),
    )
    sql.Table(
        "usage",
        metadata,
        sql.Column("tenant", sql.String(64), primary_key=True),
        sql.Column("day", sql.String(64), primary_key=True),
        sql.Column("agent", sql.String(64), primary_key=True),
        sql.Column("skill", sql.String(64), primary_key=True),
        sql.Column("version", sql.String(64), primary_key=True),
        sql.Column("calls", sql.BigInteger, nullable=False, server_default="0"),
        sql.Column("errors", sql.BigInteger, nullable=False, server_default="0"),
        sql.Column("latency_ms", sql.BigInteger, nullable=False, server_default="0"),
        sql.Column("max_latency_ms", sql.BigInteger, nullable=False, server_default="0"),
        sql.Column("worker_ms", sql.BigInteger, nullable=False, server_default="0"),
        sql.Column("success_ms", sql.BigInteger, nullable=False, server_default="0"),
    )
    sql.Table(
        "minutes",
        metadata,
        sql.Column("tenant", sql.String(64), primary_key=True),
        sql.Column("minute", sql.BigInteger, primary_key=True),
        sql.Column("calls", sql.BigInteger, nullable=False, server_default="0"),
        sql.Column("errors", sql.BigInteger, nullable=False, server_default="0"),
        sql.Column("latency_ms", sql.BigInteger, nullable=False, server_default="0"),
        sql.Column("max_latency_ms", sql.BigInteger, nullable=False, server_default="0"),
        sql.Column("refused", sql.BigInteger, nullable=False, server_default="0"),
        sql.Column("max_queued", sql.BigInteger, nullable=False, server_default="0"),
    )
    sql.Table(
        "accesses",
        metadata,
        sql.Column("tenant", sql.String(64), primary_key=True),
        sql.Column("day", sql.String(64), primary_key=True),
        sql.Column("about", sql.Text, primary_key=True),
        sql.Column("count", sql.BigInteger, nullable=False, server_default="0"),
    )
    return metadata
