"""Where the ledger lies in Redis. Nothing that is read here is trusted yet.

Until the first compaction it is one list, `LEDGER`. From then on it is `LEDGER_SNAPSHOT`, the entries after that in
`LEDGER_TAIL`, and `LEDGER_HEADS`. Every script that writes also runs when Redis is full, so a revocation always can.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import redis

from skillcell.core.ledger.position import POSITION_LUA
from skillcell.core.redis_store import keys
from skillcell.core.redis_store.lua import NoArguments, Script
from skillcell.core.redis_store.replication import Replication

_PAGE_ITEMS = 100


class Page(NamedTuple):
    """Some items of the list, and what the ledger looked like when they were read."""

    # The position of the list's first item, and the ledger's position, which is just past its last.
    offset: int
    position: int
    cursor: str
    # The snapshot's signed header. None before the first compaction.
    header: bytes | None
    items: list[bytes]


class SignedSnapshot(NamedTuple):
    """All that a compaction writes."""

    header: bytes
    body: bytes
    # The chunk of the heads that it compacts.
    heads: bytes


@dataclass
class _Read:
    position: int
    count: int


@dataclass
class _Append:
    cursor: str
    tip: str
    item: bytes
    events: list[bytes]


@dataclass
class _Compact:
    cursor: str
    last_item_sha1: str
    heads_sha256: str
    header: bytes
    body: bytes
    heads: bytes


@dataclass
class _Report:
    event: bytes


_CURSOR: Script[NoArguments, str] = Script(POSITION_LUA + "return ledger_cursor()", NoArguments, str, only_reads=True)

_READ_LUA = """
local list, offset = ledger_list()
local first = math.max(args.position - offset, 0)
return Page{
  offset = offset, position = ledger_position(), cursor = ledger_cursor(),
  header = list == LEDGER_TAIL and (redis.call('HGET', LEDGER_SNAPSHOT, 'header') or ''),
  items = redis.call('LRANGE', list, first, first + args.count - 1),
}
"""
_READ: Script[_Read, Page] = Script(POSITION_LUA + _READ_LUA, _Read, Page, only_reads=True)

_APPEND_LUA = """
if ledger_cursor() ~= args.cursor then return 0 end
redis.call('RPUSH', (ledger_list()), args.item)
redis.call('SET', LEDGER_TIP, args.tip)
for _, event in ipairs(args.events) do redis.call('XADD', AUDIT_EVENTS, '*', 'e', event) end
return 1
"""
_APPEND: Script[_Append, bool] = Script(POSITION_LUA + _APPEND_LUA, _Append, bool)

_COMPACT_LUA = """
if ledger_cursor() ~= args.cursor then return 0 end
-- The snapshot must replace exactly what was read. With no entries, that is the snapshot before it.
local last = redis.call('LINDEX', (ledger_list()), -1) or redis.call('HGET', LEDGER_SNAPSHOT, 'header') or ''
if redis.sha1hex(last) ~= args.last_item_sha1 then return 0 end
redis.call('HSET', LEDGER_HEADS, args.heads_sha256, args.heads)
redis.call('HSET', LEDGER_SNAPSHOT, 'offset', ledger_position(), 'header', args.header, 'body', args.body)
redis.call('DEL', LEDGER_TAIL)
-- A service from before snapshots takes an unchanged length of this list as proof that it is current, and an empty
-- list as a new installation. With a string here, each of its reads fails.
redis.call('SET', LEDGER, 'A newer Skillcell wrote the trust data.')
return 1
"""
_COMPACT: Script[_Compact, bool] = Script(POSITION_LUA + _COMPACT_LUA, _Compact, bool)

_REPORT: Script[_Report, bytes] = Script(
    "return redis.call('XADD', AUDIT_EVENTS, '*', 'e', args.event)", _Report, bytes
)


def _tip(item: bytes) -> str:
    return "-" + hashlib.sha256(item).hexdigest()[:16]


def cursor_after(position: int, item: bytes) -> str:
    """What `ledger_cursor()` gives once appending `item` has brought the ledger to `position`."""
    return f"{position}{_tip(item)}"


class LedgerStore:
    """The ledger's atomic reads and writes."""

    def __init__(self, connection: redis.Redis) -> None:
        self._redis = connection

    def cursor(self) -> str:
        return _CURSOR.run(self._redis, NoArguments())

    def read(self, position: int) -> Page:
        return _READ.run(self._redis, _Read(position, _PAGE_ITEMS))

    def snapshot_body(self, header: bytes) -> bytes | None:
        """None if a compaction has replaced that header meanwhile."""
        stored: Any = self._redis.hmget(keys.LEDGER_SNAPSHOT, ["header", "body"])
        if stored[0] != header:
            return None
        return stored[1] or b""

    def heads(self, sha256: str) -> bytes:
        chunk: Any = self._redis.hget(keys.LEDGER_HEADS, sha256)
        return chunk or b""

    def time(self) -> datetime:
        reading: Any = self._redis.time()
        return datetime.fromtimestamp(reading[0], UTC)

    def append(self, cursor: str, item: bytes, events: Sequence[bytes], replication: Replication) -> bool:
        """Append an entry and its audit events, unless the ledger has changed since `cursor`."""
        return replication.run(_APPEND, _Append(cursor, _tip(item), item, list(events)))

    def compact(self, cursor: str, last_item_sha1: str, snapshot: SignedSnapshot) -> bool:
        """Replace the list by a snapshot, unless the list no longer ends at `cursor` with that item."""
        heads_sha256 = hashlib.sha256(snapshot.heads).hexdigest()
        return _COMPACT.run(self._redis, _Compact(cursor, last_item_sha1, heads_sha256, **snapshot._asdict()))

    def report(self, event: bytes) -> None:
        """Append an audit event even when Redis is full, where a plain write would fail the whole replay."""
        _REPORT.run(self._redis, _Report(event))
