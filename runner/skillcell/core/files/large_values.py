"""Keeps large inputs, envelopes and events in the object store, with only a reference in Redis.

Redis runs one script at a time and flushes each to disk, so a value of several megabytes would hold up every tenant.
What is stored here is already encrypted for its call, so neither the store nor a forged reference can change it.

An object is deleted when its time in the sorted set `LARGE_VALUE_EXPIRY` has come. It gets a time before it is
written, so a crash leaves nothing for good. The script that puts its reference in Redis takes that time away, and the
one that drops the reference sets a new one.

A reference is of use only if every service has the same store. So each store has a marker object, whose random name is
its id, and each service announces its store's id in Redis. Values stay in Redis unless a dispatcher has announced this
store and no service has announced another.
"""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import obstore
import redis
import structlog
from obstore.store import LocalStore, ObjectStore
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.names import new_id
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events import stream
from skillcell.core.files.store import store_errors
from skillcell.core.redis_store import keys
from skillcell.core.redis_store.lua import NoArguments, Script

# No tenant can have this name, so no tenant's files are kept under it.
FOLDER = "_values"
_MARKERS = f"{FOLDER}/_markers"
# A reference is a zero byte, with which no encrypted value starts, then a path and a line break.
_REFERENCE = re.compile(rb"\0(%b/[a-z0-9_-]{1,64}/[0-9a-f]{32}-[0-9a-f]{32})\n" % FOLDER.encode())
_UNREFERENCED_S = 3600

log = structlog.get_logger()

# For the scripts that store or drop a value which may be a reference. They need `now`.
REFERENCES_LUA = f"""
local function reference_in(value)
  return value and string.byte(value) == 0 and string.match(value, '^[^\\n]*\\n')
end

local function keep_large_value(value)
  local reference = reference_in(value)
  if reference then redis.call('ZREM', LARGE_VALUE_EXPIRY, reference) end
end

-- It is kept a little longer than it is needed, so that a backup can copy all that its snapshot of Redis names.
local function drop_large_value(value, after_s)
  local reference = reference_in(value)
  if reference then
    redis.call('ZADD', LARGE_VALUE_EXPIRY, now + (after_s + {limits.LARGE_VALUE_GRACE_S}) * 1000, reference)
  end
end
"""


@dataclass(kw_only=True)
class _Expire:
    reference: bytes
    after_s: int


@dataclass(kw_only=True)
class _Announce:
    store: str
    previous: str
    for_s: int


_EXPIRE = Script[_Expire, int](
    "return redis.call('ZADD', LARGE_VALUE_EXPIRY, (redis.call('TIME')[1] + args.after_s) * 1000, args.reference)",
    _Expire,
    int,
)
_ANNOUNCE = Script[_Announce, None](
    """
    local now = redis.call('TIME')[1]
    for _, old in ipairs(redis.call('ZRANGEBYSCORE', OBJECT_STORES, 0, now)) do
      redis.call('ZREM', OBJECT_STORES, old)
    end
    redis.call('ZREM', OBJECT_STORES, args.previous)
    redis.call('ZADD', OBJECT_STORES, now + args.for_s, args.store)
    """,
    _Announce,
    None,
)
_ANNOUNCED = Script[NoArguments, list[str]](
    "return redis.call('ZRANGEBYSCORE', OBJECT_STORES, redis.call('TIME')[1], '+inf')", NoArguments, list[str]
)
_EXPIRED = Script[NoArguments, list[bytes]](
    "return redis.call('ZRANGEBYSCORE', LARGE_VALUE_EXPIRY, 0, redis.call('TIME')[1] * 1000, 'LIMIT', 0, 500)",
    NoArguments,
    list[bytes],
)


def is_large(value: bytes) -> bool:
    return len(value) > limits.INLINE_BYTES


def is_reference(stored: bytes | None) -> bool:
    return stored is not None and _REFERENCE.match(stored) is not None


def inline_part(stored: bytes) -> bytes:
    """What follows the reference, or all of `stored` if it is none."""
    reference = _REFERENCE.match(stored)
    return stored[reference.end() :] if reference else stored


class LargeValues:
    """Every method blocks on the object store, but only for a value that is large or a reference."""

    def __init__(self, connection: redis.Redis, cipher: Cipher, objects: ObjectStore) -> None:
        self._redis, self._cipher, self._objects = connection, cipher, objects
        self._store_id = ""
        self._reported_unshared = False

    def announce_as_dispatcher(self) -> None:
        self._announce("dispatcher")

    def announce_as_worker(self) -> None:
        self._announce("worker")

    def _announce(self, role: str) -> None:
        with store_errors():
            if not (markers := self._markers()):
                obstore.put(self._objects, f"{_MARKERS}/{new_id()}", b"This object's name identifies the store.")
                markers = self._markers()
        # Services that start together may each write a marker, so all go by the first in order.
        store_id = min(markers, default=self._store_id)
        announce = _Announce(
            store=f"{role}:{store_id}", previous=f"{role}:{self._store_id}", for_s=limits.STORE_ANNOUNCEMENT_S
        )
        _ANNOUNCE.run(self._redis, announce)
        self._store_id = store_id

    def _markers(self) -> list[str]:
        return [one["path"].rpartition("/")[2] for page in obstore.list(self._objects, _MARKERS) for one in page]

    def _is_shared(self) -> bool:
        """Whether every service can read this store. It logs one error each time that this stops being known."""
        announced = set(_ANNOUNCED.run(self._redis, NoArguments()))
        shared = announced - {f"worker:{self._store_id}"} == {f"dispatcher:{self._store_id}"}
        if not shared and not self._reported_unshared:
            log.error(
                "large values stay in Redis, because the object store is not known to be shared",
                hint="Every dispatcher and worker needs the same FILES_URL, and must be able to reach it.",
            )
        self._reported_unshared = not shared
        return shared

    def store(self, tenant: str, call_id: str, value: bytes) -> bytes:
        """What to keep in Redis: a reference, or the value itself if it is small or the store is away or not shared."""
        if not is_large(value):
            return value
        path = f"{FOLDER}/{tenant}/{call_id}-{new_id()}"
        reference = b"\0%b\n" % path.encode()
        try:
            if not self._is_shared():
                return value
            _EXPIRE.run(self._redis, _Expire(reference=reference, after_s=_UNREFERENCED_S))
            with store_errors():
                obstore.put(self._objects, path, value, use_multipart=False)
                self._flush(path)
        except (SkillcellError, redis.RedisError) as error:
            log.warning("a large value stays in Redis", call_id=call_id, reason=str(error))
            return value
        return reference

    def store_event(self, tenant: str, call_id: str, event: bytes) -> bytes:
        """The event's own fields follow the reference, so that it reaches the log even if the store loses it."""
        stored = self.store(tenant, call_id, event)
        if not is_reference(stored):
            return stored
        fields, _ = stream.decrypt(self._cipher, event)
        return stored + self._cipher.encrypt(to_json(fields), "event")

    def _flush(self, path: str) -> None:
        """A local store does not flush what it writes, and this must be as durable as the record that names it."""
        if not isinstance(self._objects, LocalStore):
            return
        file = os.path.join(self._objects.prefix or "/", path)
        for name in (file, os.path.dirname(file)):
            descriptor = os.open(name, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def load(self, stored: bytes | None) -> bytes | None:
        """The value that `stored` is or refers to. None if the store no longer has it."""
        reference = _REFERENCE.match(stored or b"")
        if reference is None:
            return stored
        with store_errors(), suppress(FileNotFoundError):
            path = reference[1].decode()
            size = obstore.head(self._objects, path)["size"]
            # As one range, because a local store streams 8 KB at a time, which is several times slower.
            return bytes(obstore.get_range(self._objects, path, start=0, end=size))
        return None

    def delete(self, stored: bytes) -> None:
        """For a value whose reference is not in Redis, or no longer. A failure leaves it to the sweep."""
        if reference := _REFERENCE.match(stored):
            with store_errors(), suppress(FileNotFoundError):
                obstore.delete(self._objects, reference[1].decode())
            self._redis.zrem(keys.LARGE_VALUE_EXPIRY, reference[0])

    def erase(self, tenant: str, call_ids: Collection[str] | None = None) -> None:
        """Delete at once the values of some calls that have ended, or of all of a removed tenant's."""
        with store_errors():
            paths = [one["path"] for page in obstore.list(self._objects, f"{FOLDER}/{tenant}") for one in page]
        for path in paths:
            call_id = path.rpartition("/")[2].partition("-")[0]
            if call_ids is None or call_id in call_ids:
                self.delete(b"\0%b\n" % path.encode())

    def sweep(self) -> None:
        while expired := _EXPIRED.run(self._redis, NoArguments()):
            for reference in expired:
                self.delete(reference)
            # Redis is not trusted, so it may also have named what is no reference.
            self._redis.zrem(keys.LARGE_VALUE_EXPIRY, *expired)
