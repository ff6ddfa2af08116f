"""A snapshot's body, and the chain of heads by which a service that is behind finds its floor in compacted history.

The body has one change a line: those that build the catalog from nothing. A chunk of heads is the SHA-256 of the chunk
before it, then the head of each entry that one compaction replaced, oldest first. The signed header names the body
and the newest chunk by their hashes, so it vouches for every chunk.
"""

import hashlib
import io
from collections.abc import Callable
from datetime import datetime

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic_core import to_json

from skillcell.core.catalog.state import Catalog
from skillcell.core.ledger import formats
from skillcell.core.ledger.formats import Point, SnapshotHeader
from skillcell.core.ledger.store import SignedSnapshot

_HASH_BYTES = 32


class Chain:
    """The history that Redis has been seen to hold: a snapshot, if there is one, and the entries that follow it."""

    def __init__(self, snapshot: SnapshotHeader | None = None) -> None:
        self._base = snapshot.point if snapshot else formats.START
        # The chunk that the next compaction writes.
        self._chunk = bytearray.fromhex(snapshot.heads_sha256) if snapshot else bytearray(_HASH_BYTES)
        self.tip = self._base

    def extend(self, point: Point) -> None:
        self._chunk += bytes.fromhex(point.head)
        self.tip = point

    def contains(self, point: Point, read_chunk: Callable[[str], bytes]) -> bool:
        """Whether it is proved that this history passes through `point`. A missing or altered chunk proves nothing."""
        if point in (formats.START, self._base):
            return True
        if point.version > self.tip.version:
            return False
        chunk, newest = bytes(self._chunk), self.tip.version
        while point.version <= (before := newest - (len(chunk) // _HASH_BYTES - 1)):
            wanted = chunk[:_HASH_BYTES]
            chunk, newest = read_chunk(wanted.hex()), before
            if hashlib.sha256(chunk).digest() != wanted:
                return False
        start = (point.version - before) * _HASH_BYTES
        return chunk[start : start + _HASH_BYTES].hex() == point.head

    def sign_snapshot(self, root: Ed25519PrivateKey, catalog: Catalog, expired_before: datetime) -> SignedSnapshot:
        """`catalog` must be the one at this chain's tip."""
        body = io.BytesIO()
        for change in catalog.as_changes(expired_before):
            line = to_json(change)
            # The snapshot takes the place of the only copy, so each line must be known to be readable.
            formats.read_change(line)
            body.write(line + b"\n")
        header = SnapshotHeader(
            format=2,
            version=self.tip.version,
            head=self.tip.head,
            body_bytes=body.tell(),
            body_sha256=hashlib.sha256(body.getbuffer()).hexdigest(),
            heads_sha256=hashlib.sha256(self._chunk).hexdigest(),
            tokens_expired_before=expired_before,
        )
        return SignedSnapshot(formats.sign_header(root, header), body.getvalue(), bytes(self._chunk))


def load(header: SnapshotHeader, body: bytes) -> Catalog | None:
    """None if the body is not the one that the header names."""
    if hashlib.sha256(body).hexdigest() != header.body_sha256:
        return None
    catalog = Catalog()
    for line in io.BytesIO(body):
        catalog.apply(formats.read_change(line))
    return catalog
