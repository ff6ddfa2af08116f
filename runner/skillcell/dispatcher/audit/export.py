"""The log as JSON Lines: a header, then each entry as it was hashed, with checkpoints between."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sql
from pydantic_core import to_json

from skillcell.core.proofs.checkpoint import parse_unverified
from skillcell.core.proofs.merkle import HASH_BYTES
from skillcell.dispatcher.audit.log import AuditLog
from skillcell.dispatcher.audit.tables import checkpoints, entries

_PAGE_ENTRIES = 2000
# A quiet log has a checkpoint for each call, and a signature costs as much to verify as fifty entries. So most
# checkpoints are left out, and at least this many entries lie between two.
_ENTRIES_BETWEEN_CHECKPOINTS = 64
_BEYOND_ANY_SEQ = 2**62


def export(log: AuditLog, tenant: str) -> Iterator[bytes]:
    """The log up to its newest checkpoint, as it is stored. Whoever verifies the export finds any damage."""
    size, newest_note = log.newest(tenant)
    handovers = log.handovers(tenant)
    current_key = log.signer(tenant).verifier
    keys = [*(key for key, _ in handovers), str(current_key)]
    yield to_json({"format": 1, "log": current_key.origin, "keys": keys}) + b"\n"

    # A checkpoint at which the key changed is never left out, because the next key is trusted through it.
    handover_sizes = {parse_unverified(note)[1].size for _, note in handovers}
    hashes: list[bytes] = []
    for page, notes in _pages(log, tenant, size):
        lines = []
        for seq, leaf, nodes in page:
            lines.append(leaf.encode() + b"\n")
            hashes.append(nodes[:HASH_BYTES])
            size_here = seq + 1
            is_due = len(hashes) >= _ENTRIES_BETWEEN_CHECKPOINTS or size_here in handover_sizes
            if is_due and size_here in notes:
                lines.append(_checkpoint_line(notes[size_here], hashes))
                hashes = []
        yield b"".join(lines)
    yield _checkpoint_line(newest_note, hashes)


def _pages(log: AuditLog, tenant: str, size: int) -> Iterator[tuple[Sequence[sql.Row[Any, Any, Any]], dict[int, str]]]:
    """Pages of entries, each with the checkpoints within it by their size. The newest checkpoint is not among them."""
    tenants_entries = sql.select(entries.c.seq, entries.c.leaf, entries.c.nodes).where(entries.c.tenant == tenant)
    tenants_checkpoints = sql.select(checkpoints.c.size, checkpoints.c.note).where(checkpoints.c.tenant == tenant)
    # Tampering must show in the export. So it includes entries with a negative `seq`, and all the entries of a log
    # whose checkpoints were deleted.
    after = -_BEYOND_ANY_SEQ
    last = size - 1 if size else _BEYOND_ANY_SEQ
    while True:
        with log.engine.connect() as connection:
            remaining = tenants_entries.where(entries.c.seq > after, entries.c.seq <= last)
            page = connection.execute(remaining.order_by(entries.c.seq).limit(_PAGE_ENTRIES)).all()
            if not page:
                return
            within = tenants_checkpoints.where(checkpoints.c.size > page[0].seq, checkpoints.c.size <= page[-1].seq + 1)
            notes = {at: note for at, note in connection.execute(within) if at != size}
        yield page, notes
        after = page[-1].seq


def _checkpoint_line(note: str, hashes: list[bytes]) -> bytes:
    """`hashes` are those of the entries since the line before. They let a verifier name the entry that was changed."""
    return to_json({"checkpoint": note, "leaves": b64encode(b"".join(hashes)).decode()}) + b"\n"
