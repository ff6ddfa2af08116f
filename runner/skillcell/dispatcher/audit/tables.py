"""The audit log's tables as they are today. A change here needs a revision in `migrations/`, which makes them."""

from typing import Any

import sqlalchemy as sql

# The release before migrations checks only `meta.format`. If a revision would break that release, it must raise the
# format, here and in the row, so that the release refuses the database.
FORMAT = 1

_NAME = sql.String(64)
metadata = sql.MetaData()

# One row. Updating it is the lock that lets many appenders share a database.
meta = sql.Table(
    "meta",
    metadata,
    sql.Column("id", sql.Integer, primary_key=True),
    sql.Column("format", sql.Integer, nullable=False),
)

# The leaves of each tenant's tree, numbered from 0 by `seq`.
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
    # The leaf's hash, followed by the hash of each subtree that it completed.
    sql.Column("nodes", sql.LargeBinary, nullable=False),
)

# An entry's payload, until it is erased.
payloads = sql.Table(
    "payloads",
    metadata,
    sql.Column("tenant", sql.String(64), primary_key=True),
    sql.Column("seq", sql.BigInteger, primary_key=True),
    # The whole event with its payload, encrypted as it was in Redis.
    sql.Column("sealed", sql.LargeBinary, nullable=False),
)

# A signed note of the tree's size and root, for each transaction that appended to it.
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

# The remaining tables only help to find and count entries (`index.py` and `tallies.py`). No signature covers them.

traces = sql.Table(
    "traces",
    metadata,
    sql.Column("tenant", sql.String(64), primary_key=True),
    sql.Column("trace_id", sql.String(32), primary_key=True),
    sql.Column("seq", sql.BigInteger, primary_key=True),
)


def _tally(name: str, keys: dict[str, sql.types.TypeEngine[Any]], *figures: str) -> sql.Table:
    """A table whose primary key is the tenant and `keys`, and whose `figures` are integers that start at 0."""
    columns = [sql.Column(key, kind, primary_key=True) for key, kind in {"tenant": _NAME, **keys}.items()]
    numbers = (sql.Column(one, sql.BigInteger, nullable=False, server_default="0") for one in figures)
    return sql.Table(name, metadata, *columns, *numbers)


# For each block of entries: its earliest and latest time, and for each term a bitmap of the entries that have it.
blocks = _tally("blocks", {"block": sql.BigInteger()}, "min_time_ms", "max_time_ms")
terms = _tally("terms", {"term": _NAME, "block": sql.BigInteger()})
terms.append_column(sql.Column("bits", sql.LargeBinary, nullable=False))

_OF_CALLS = ("calls", "errors", "latency_ms", "max_latency_ms")
# A day is in UTC, as YYYY-MM-DD. A minute is counted from 1970.
usage = _tally(
    "usage", dict.fromkeys(("day", "agent", "skill", "version"), _NAME), *_OF_CALLS, "worker_ms", "success_ms"
)
minutes = _tally("minutes", {"minute": sql.BigInteger()}, *_OF_CALLS, "refused", "max_queued")
# Denials, reads of skills, and uses of hosts and secrets. `about` is a JSON list.
accesses = _tally("accesses", {"day": _NAME, "about": sql.Text()}, "count")
