"""Builds the catalog from what Redis holds, and checks that it is the history which this service has seen so far."""

import hashlib
from collections.abc import Callable

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.catalog.state import Catalog
from skillcell.core.ledger import errors, formats, snapshots
from skillcell.core.ledger.floor import Floor
from skillcell.core.ledger.formats import Point
from skillcell.core.ledger.snapshots import Chain
from skillcell.core.ledger.store import LedgerStore, Page, cursor_after


class Replay:
    """One service's reading of the ledger. Any thread may read `catalog` and `applied`; the rest needs a lock.

    The catalog only moves forward. Redis may not: after a compaction, a failover or an attack the list is read again
    from its start, and must then lead through the floor and through what is applied.
    """

    def __init__(
        self, store: LedgerStore, root: Ed25519PublicKey, floor: Floor, report_forgery: Callable[[int | None], None]
    ) -> None:
        self._store, self._root, self._floor, self._report_forgery = store, root, floor, report_forgery
        self.catalog = Catalog()
        # The point that the catalog is at. It is set after the catalog changes, because caches are keyed on it.
        self.applied = formats.START
        self.chain = Chain()
        # The position of the next item to read, and the hash of the one before, in the form that Lua can compute.
        self.position = 0
        self.last_item_sha1 = _sha1(b"")
        # What Redis gave as its cursor when the list was last read to its end, and the position of that end.
        self.cursor, self._cursor_position = "", -1
        # The offset and the header of the list that is being read. None makes the next read start over.
        self._list: tuple[int, bytes | None] | None = None
        # How much a service that starts now has to read.
        self._snapshot_bytes = 0
        self._tail_bytes = 0
        # Hashes of the forgeries reported since the newest snapshot, so that reading again does not repeat them.
        self._reported: set[int] = set()
        self._newest_snapshot = 0

    @property
    def needs_compaction(self) -> bool:
        return self._tail_bytes > max(limits.LEDGER_TAIL_BYTES, self._snapshot_bytes * limits.LEDGER_TAIL_SHARE)

    def start_over(self) -> None:
        self._list, self._cursor_position = None, -1

    def catch_up(self) -> None:
        """Read to the end of the ledger. Raises unless that ends on the newest point that this service knows."""
        try:
            self._read_to_end()
            known = max(self.applied.version, self._floor.point.version)
            if self.chain.tip.version < known:
                raise errors.older_ledger(known)
        except SkillcellError:
            self.start_over()
            raise
        finally:
            # Also after a failure, or a restart would forget the entries that were applied before it.
            self._floor.raise_to(self.applied)

    def _read_to_end(self) -> None:
        while True:
            page = self._store.read(self.position)
            last_entry_replaced = page.position == self._cursor_position and page.cursor != self.cursor
            if (page.offset, page.header) != self._list or page.position < self.position or last_entry_replaced:
                self._open_list(page)
                continue
            for item in page.items:
                self._take(item)
            if self.position >= page.position:
                self.cursor, self._cursor_position = page.cursor, page.position
                return

    def _open_list(self, page: Page) -> None:
        """Move to the list's first item, with the catalog at least as new as the snapshot that the list follows."""
        self.start_over()
        if page.header is None:
            self.chain, self._snapshot_bytes = Chain(), 0
        elif not self._follow_snapshot(page.header):
            return
        self._list = page.offset, page.header
        self.position, self.last_item_sha1, self._tail_bytes = page.offset, _sha1(page.header or b""), 0

    def _follow_snapshot(self, signed_header: bytes) -> bool:
        """False if a compaction replaced the snapshot while it was being read."""
        # 1. The root key signed it.
        header = formats.read_header(self._root, signed_header)
        if header is None:
            self._note_forgery(None, signed_header)
            raise errors.damaged_snapshot()

        # 2. The history that it replaces leads through what this service has seen. Later points are checked by `_take`.
        chain = Chain(header)
        for seen in {self.applied, self._floor.point}:
            if seen.version <= header.version and not chain.contains(seen, self._store.heads):
                raise errors.older_ledger(seen.version)

        # 3. Only a service that is behind needs the body. It builds the new catalog aside, and swaps it in whole.
        if header.version > self.applied.version:
            if (body := self._store.snapshot_body(signed_header)) is None:
                return False
            if (catalog := snapshots.load(header, body)) is None:
                self._report_once(None, body)
                raise errors.damaged_snapshot()
            self.catalog.replace_with(catalog)
            self.applied = header.point
        else:
            self.catalog.drop_tokens(header.tokens_expired_before)

        if header.version > self._newest_snapshot:
            self._newest_snapshot, self._reported = header.version, set()
        self.chain, self._snapshot_bytes = chain, header.body_bytes
        return True

    def take_own(self, item: bytes) -> None:
        """Take in an entry that this service has just appended, without reading it back."""
        self._take(item)
        self.cursor, self._cursor_position = cursor_after(self.position, item), self.position
        self._floor.raise_to(self.applied)

    def _take(self, item: bytes) -> None:
        """Take in the item at `position`."""
        entry = formats.read_entry(self._root, item)
        if entry is None:
            self._note_forgery(self.position, item)
        else:
            self._check_not_forked(entry.point)
            # An entry that the chain already has is a replayed copy, which changes nothing.
            if entry.version > self.chain.tip.version:
                self._extend(entry)
        self.position += 1
        self.last_item_sha1 = _sha1(item)
        self._tail_bytes += len(item) + limits.LEDGER_ENTRY_COST_BYTES

    def _check_not_forked(self, point: Point) -> None:
        for seen in (self.applied, self._floor.point):
            if point.version == seen.version and point.head != seen.head:
                raise errors.older_ledger(seen.version)

    def _extend(self, entry: formats.Entry) -> None:
        if entry.previous != self.chain.tip.head:
            raise errors.older_ledger(entry.version)
        if entry.version > self.applied.version:
            # All are read before one is applied, so that an unreadable entry changes nothing.
            for change in [stored.read() for stored in entry.changes]:
                self.catalog.apply(change)
            self.applied = entry.point
        self.chain.extend(entry.point)

    def _note_forgery(self, position: int | None, item: bytes) -> None:
        if self.applied == formats.START:
            raise errors.other_root_key()
        self._report_once(position, item)

    def _report_once(self, position: int | None, item: bytes) -> None:
        if (forgery := hash((position, item))) not in self._reported:
            self._report_forgery(position)
            self._reported.add(forgery)


def _sha1(item: bytes) -> str:
    return hashlib.sha1(item, usedforsecurity=False).hexdigest()
