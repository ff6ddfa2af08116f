"""What the root key signs: entries, and the header of a snapshot. Each is stored as a signature, then its JSON.

When one of these formats changes, its model's `migrate` reads the earlier ones. The same goes for each record.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Literal, NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from skillcell.contract.strict import Strict, read_stored
from skillcell.core.catalog.entries import RECORD_TYPES, Change, Table
from skillcell.core.ledger import errors

_SIGNATURE_BYTES = 64
# Signed before a header's JSON, so that a header and an entry cannot stand in for each other.
_HEADER_CONTEXT = b"skillcell snapshot\n"


class Point(NamedTuple):
    """A place in one history. The head is the SHA-256 of the entry that made that version, in hex."""

    version: int
    head: str


START = Point(0, "")


class StoredChange(Strict):
    """A `Change` whose record is still JSON."""

    table: Table
    tenant: str
    name: str
    value: Any

    def read(self) -> Change:
        with _known_format():
            value = self.value
            if value is not None and self.table in RECORD_TYPES:
                value = read_stored(RECORD_TYPES[self.table], value)
            return Change(self.table, self.tenant, self.name, value)


class Entry(Strict):
    """The changes that make one version of the catalog out of the one before."""

    format: Literal[1]
    version: int
    # The head of the version before.
    previous: str
    changes: tuple[StoredChange, ...]
    # The hash of its JSON, which `read_entry` fills in. Before there were snapshots, removing a tenant signed entries
    # again without its records. Such an entry stores the head that it had at first.
    head: str

    @property
    def point(self) -> Point:
        return Point(self.version, self.head)


class SnapshotHeader(Strict):
    """Vouches for a snapshot. It is small, so a service that is current can follow a compaction without the body."""

    format: Literal[2]
    version: int
    head: str
    body_bytes: int
    body_sha256: str
    # Of the newest chunk of compacted heads, which names the chunk before it.
    heads_sha256: str
    # Tokens that expired before this time are left out.
    tokens_expired_before: datetime

    @property
    def point(self) -> Point:
        return Point(self.version, self.head)


def sign_entry(root: Ed25519PrivateKey, after: Point, changes: Sequence[Change]) -> bytes:
    body = to_json({"format": 1, "version": after.version + 1, "previous": after.head, "changes": changes})
    return root.sign(body) + body


def read_entry(root: Ed25519PublicKey, item: bytes) -> Entry | None:
    """None if it is forged."""
    if (body := _verified(root, item, b"")) is None:
        return None
    with _known_format():
        return read_stored(Entry, {"head": hashlib.sha256(body).hexdigest()} | from_json(body))


def sign_header(root: Ed25519PrivateKey, header: SnapshotHeader) -> bytes:
    body = to_json(header)
    return root.sign(_HEADER_CONTEXT + body) + body


def read_header(root: Ed25519PublicKey, item: bytes) -> SnapshotHeader | None:
    """None if it is forged."""
    if (body := _verified(root, item, _HEADER_CONTEXT)) is None:
        return None
    with _known_format():
        return read_stored(SnapshotHeader, from_json(body))


def read_change(line: bytes) -> Change:
    """One line of a snapshot's body."""
    with _known_format():
        return read_stored(StoredChange, from_json(line)).read()


def _verified(root: Ed25519PublicKey, item: bytes, context: bytes) -> bytes | None:
    signature, body = item[:_SIGNATURE_BYTES], item[_SIGNATURE_BYTES:]
    # Otherwise a header with its context written out would pass as an entry.
    if not body.startswith(b"{"):
        return None
    try:
        root.verify(signature, context + body)
    except InvalidSignature:
        return None
    return body


@contextmanager
def _known_format() -> Iterator[None]:
    """A writer reads back all that it signs, so what is signed but unreadable comes from a newer Skillcell."""
    try:
        yield
    except (ValidationError, TypeError) as error:
        raise errors.newer_format() from error
