"""The catalog's history in Redis: a hash chain of changes, each signed by the root key.

Every process replays it into memory. A floor on the process's own disk keeps it from ever going back.
"""

import hashlib
import itertools
import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import redis
import structlog
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from filelock import FileLock
from pydantic_core import from_json, to_json

from skillcell.contract import SkillcellError
from skillcell.contract.names import SYSTEM
from skillcell.core.catalog.entries import Change
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events import stream
from skillcell.core.events.types import ForgeryFound
from skillcell.core.redis_store import keys
from skillcell.core.redis_store.lua import Script
from skillcell.core.redis_store.replication import Replication
from skillcell.core.settings import ServiceSettings
from skillcell.home import write_private

_FORMAT = 1
_PAGE = 500
_SIGNATURE = 64


@dataclass(kw_only=True)
class _Append:
    cursor: int
    item: bytes
    events: list[bytes]


_APPEND = Script[_Append, bool](
    """
    if redis.call('LINDEX', LEDGER, args.cursor) == args.item then return 1 end
    if redis.call('LLEN', LEDGER) ~= args.cursor then return 0 end
    redis.call('RPUSH', LEDGER, args.item)
    for _, event in ipairs(args.events) do redis.call('XADD', AUDIT_EVENTS, '*', 'e', event) end
    return 1
    """,
    _Append,
    bool,
)

log = structlog.get_logger()

# The changes to make, and their encrypted audit events.
Commit = tuple[Sequence[Change], Sequence[bytes]]


def rolled_back(known: int) -> SkillcellError:
    return SkillcellError(
        "unavailable",
        f"Redis holds older or other trust data than version {known}, which this service has seen.",
        "Restore Redis from its newest files. Nothing runs on trust data that went back.",
    )


class Ledger:
    def __init__(self, connection: redis.Redis, settings: ServiceSettings, cipher: Cipher) -> None:
        self.catalog = Catalog()
        # How many changes are applied, and how many list items were read: forged ones are passed over.
        self.version = 0
        self.cursor = -1
        self._read = 0
        # The newest version among the items read.
        self._newest = 0
        self._head = ""
        self._redis, self._cipher = connection, cipher
        self._root = Ed25519PublicKey.from_public_bytes(bytes.fromhex(settings.root_public_key))
        self._lock = threading.RLock()
        self._floor_file = settings.state / "ledger-floor.json"
        self._floor = self._stored_floor()

    def _stored_floor(self) -> tuple[int, str]:
        if not self._floor_file.exists():
            return 0, ""
        stored = json.loads(self._floor_file.read_bytes())
        return stored["version"], stored["head"]

    def sync(self) -> Catalog:
        """Reads what is new. `cursor` equals the list's length only while the catalog is current and sound."""
        # Without the lock, which an admin's act holds while it is decided.
        if self._redis.llen(keys.LEDGER) == self.cursor:
            return self.catalog
        with self._lock:
            length: Any = self._redis.llen(keys.LEDGER)
            if length == self.cursor:
                return self.catalog
            self.cursor = -1
            seen = self.version
            if length < self._read:
                self._read = 0
            newest = self._newest if self._read else 0
            while page := self._redis.lrange(keys.LEDGER, self._read, self._read + _PAGE - 1):
                for item in page:
                    newest = max(newest, self._absorb(item if isinstance(item, bytes) else b""))
                    self._read += 1
            self._newest = newest
            if newest < (known := max(seen, self._floor[0])):
                self._read = 0
                raise rolled_back(known)
            if self.version > self._floor[0]:
                self._raise_floor()
            self.cursor = self._read
            return self.catalog

    def _absorb(self, item: bytes) -> int:
        """Applies one list item, and returns the version that it stands for."""
        body = item[_SIGNATURE:]
        if not self._is_ours(item):
            if self.version == 0:
                hint = "Point this service at its own installation's Redis."
                raise SkillcellError("unavailable", "The trust data in Redis has another root key.", hint)
            log.warning("forged trust data passed over", position=self._read)
            stream.write(
                self._redis,
                stream.encrypt(self._cipher, SYSTEM, ForgeryFound(type="security.forged_trust", position=self._read)),
            )
            return 0
        entry = from_json(body)
        head = _head(entry, body)
        version: int = entry["version"]
        if entry["format"] != _FORMAT:
            raise SkillcellError("unavailable", "A newer Skillcell wrote the trust data.", "Upgrade this service.")
        if version == self._floor[0] and head != self._floor[1]:
            raise rolled_back(version)
        if version > self.version:
            if entry["previous"] != self._head:
                self._read = 0
                raise rolled_back(version)
            for change in entry["changes"]:
                self.catalog.apply(Change(**change))
            self.version, self._head = version, head
        return version

    def _raise_floor(self) -> None:
        # Several workers may share one state folder.
        with FileLock(self._floor_file.with_suffix(".lock"), mode=0o600):
            if self.version > self._stored_floor()[0]:
                floor = {"format": _FORMAT, "version": self.version, "head": self._head}
                write_private(self._floor_file, json.dumps(floor))
        self._floor = self.version, self._head

    def commit(self, root: Ed25519PrivateKey, decide: Callable[[Catalog], Commit], replication: Replication) -> None:
        """Appends what `decide` makes of the current catalog, with its audit events, in one atomic write."""
        with self._lock:
            while True:
                changes, encrypted = decide(self.sync())
                if not changes:
                    return
                entry = {"format": _FORMAT, "version": self.version + 1, "previous": self._head, "changes": changes}
                body = to_json(entry)
                # An entry that no reader could apply would stop every service for good.
                trial = Catalog()
                for change in from_json(body)["changes"]:
                    trial.apply(Change(**change))
                item = root.sign(body) + body
                # Asked first, because an entry that a failover loses would stop whoever has read it.
                replication.barrier()
                if replication.run(_APPEND, _Append(cursor=self.cursor, item=item, events=list(encrypted))):
                    # Applied from memory, so that taking it out of Redis at once undoes nothing.
                    self.cursor = -1
                    self._absorb(item)
                    self._raise_floor()
                    self.sync()
                    return

    def scrub(self, root: Ed25519PrivateKey, tenant: str) -> None:
        """Takes a removed tenant's records out of the history.

        Each entry is signed again with its place in the chain, and says that the tenant is removed. So no mixture of
        old and new entries brings back anything that one of them had revoked.
        """
        removal = {"table": "tenant", "tenant": tenant, "name": tenant, "value": "removed"}
        for start in itertools.count(0, _PAGE):
            page: Any = self._redis.lrange(keys.LEDGER, start, start + _PAGE - 1)
            for position, item in enumerate(page, start):
                body = item[_SIGNATURE:]
                if to_json(tenant) in body and self._is_ours(item):
                    entry = from_json(body)
                    kept = [change for change in entry["changes"] if change["tenant"] != tenant]
                    if len(kept) < len(entry["changes"]):
                        body = to_json(entry | {"head": _head(entry, body), "changes": [*kept, removal]})
                        self._redis.execute_command("LSET", keys.LEDGER, position, root.sign(body) + body)
            if not page:
                return

    def _is_ours(self, item: bytes) -> bool:
        try:
            self._root.verify(item[:_SIGNATURE], item[_SIGNATURE:])
        except InvalidSignature:
            return False
        return True


def _head(entry: dict[str, Any], body: bytes) -> str:
    return str(entry.get("head") or hashlib.sha256(body).hexdigest())
