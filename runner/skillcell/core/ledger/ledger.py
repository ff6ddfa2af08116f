"""What a service does with the ledger: keep its catalog current and, with the root key, append and compact."""

import threading
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

import redis
import structlog
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from skillcell import limits
from skillcell.contract.names import SYSTEM
from skillcell.core.catalog.entries import Change
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events import stream
from skillcell.core.events.types import ForgeryFound
from skillcell.core.ledger import errors, formats
from skillcell.core.ledger.floor import Floor
from skillcell.core.ledger.formats import Point
from skillcell.core.ledger.replay import Replay
from skillcell.core.ledger.store import LedgerStore
from skillcell.core.redis_store.replication import Replication
from skillcell.core.settings import ServiceSettings

# A cursor that Redis never has, so that every script which checks it refuses.
NOT_CURRENT = "none"

log = structlog.get_logger()

# The changes to make, and their encrypted audit events.
Commit = tuple[Sequence[Change], Sequence[bytes]]


class Ledger:
    """A service's view of the ledger. `catalog` is always the same object, so others may keep a reference to it."""

    def __init__(self, connection: redis.Redis, settings: ServiceSettings, cipher: Cipher) -> None:
        self._store, self._cipher = LedgerStore(connection), cipher
        self._public_key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(settings.root_public_key))
        self._floor = Floor(settings.state)
        self._replay = Replay(self._store, self._public_key, self._floor, self._report_forgery)
        self._lock = threading.RLock()
        self.catalog = self._replay.catalog
        # The place in Redis up to which the catalog is checked and applied.
        self.cursor = NOT_CURRENT

    @property
    def version(self) -> int:
        """How many entries the catalog is made of. Unlike the position, it does not count forged or replayed items."""
        return self._replay.applied.version

    def sync(self) -> Catalog:
        """Read what is new. Raises if Redis holds a history that this service must not run on."""
        # Asked without the lock, which a commit holds for as long as it takes to decide.
        if self._store.cursor() != self.cursor:
            with self._lock:
                if self._store.cursor() != self.cursor:
                    self._catch_up()
        return self.catalog

    def _catch_up(self) -> None:
        self.cursor = NOT_CURRENT
        self._replay.catch_up()
        self.cursor = self._replay.cursor

    def _report_forgery(self, position: int | None) -> None:
        log.warning("forged trust data found", position=position)
        details = ForgeryFound(type="security.forged_trust", position=position)
        self._store.report(stream.encrypt(self._cipher, SYSTEM, details))

    def commit(self, root: Ed25519PrivateKey, decide: Callable[[Catalog], Commit], replication: Replication) -> None:
        """Append what `decide` makes of the current catalog, with its audit events, in one atomic write.

        If another dispatcher appends first, `decide` is asked again.
        """
        with self._lock:
            while True:
                changes, events = decide(self.sync())
                if not changes:
                    return
                decided_on = self._replay.applied
                item = formats.sign_entry(root, decided_on, changes)
                point = self._read_back(item)
                # Before the append, when other services are most likely to be current and so to skip the snapshot.
                self._compact_if_needed(root)
                if self._replay.applied != decided_on:
                    continue
                # An entry that a failover loses stops whoever has read it, so first make sure that a replica follows.
                replication.barrier()
                if self._store.append(self.cursor, item, events, replication):
                    self._take_own(item)
                    return
                self._catch_up()
                # The append may have been sent twice, after a lost reply. Then the entry that came first is this one.
                if self._replay.chain.contains(point, self._store.heads):
                    return

    def _read_back(self, item: bytes) -> Point:
        """Try an entry before it is appended, since one that cannot be applied would stop every service for good."""
        entry = formats.read_entry(self._public_key, item)
        if entry is None:
            raise errors.other_root_key()
        trial = Catalog()
        for stored in entry.changes:
            trial.apply(stored.read())
        return entry.point

    def _take_own(self, item: bytes) -> None:
        """Apply an entry from memory, so that taking it out of Redis at once undoes nothing."""
        self.cursor = NOT_CURRENT
        self._replay.take_own(item)
        self._catch_up()

    def compact(self, root: Ed25519PrivateKey, replication: Replication) -> None:
        """Compact now, and wait for the replicas. Afterwards Redis holds no record that the catalog has dropped."""
        with self._lock:
            self.sync()
            while not self._try_compaction(root):
                pass
            replication.barrier()

    def _compact_if_needed(self, root: Ed25519PrivateKey) -> None:
        """It waits for no replica: a failover that loses a compaction leaves the same history at the same position."""
        if not self._replay.needs_compaction:
            return
        try:
            self._try_compaction(root)
        except redis.RedisError as error:
            # The change may be a revocation, which must not fail because a large write did.
            log.warning("ledger compaction put off", reason=str(error))

    def _try_compaction(self, root: Ed25519PrivateKey) -> bool:
        """False if Redis has changed since it was read. Either way the catalog is current afterwards."""
        replay = self._replay
        # The earlier of two clocks, so that one which runs ahead cannot drop tokens that are still good.
        now = min(datetime.now(UTC), self._store.time())
        snapshot = replay.chain.sign_snapshot(root, self.catalog, now - timedelta(seconds=limits.EXPIRED_TOKEN_GRACE_S))
        compacted = self._store.compact(replay.cursor, replay.last_item_sha1, snapshot)
        if compacted:
            log.info("ledger compacted", version=self.version, snapshot_bytes=len(snapshot.body))
        else:
            replay.start_over()
        self._catch_up()
        return compacted
