"""The log as JSON Lines: a header, then each entry as it was hashed, with checkpoints between."""

from base64 import b64encode
from collections.abc import Iterator

import sqlalchemy as sql
from pydantic_core import to_json

from skillcell.core.proofs.checkpoint import parse_unverified
from skillcell.core.proofs.merkle import HASH_BYTES
from skillcell.dispatcher.audit.log import AuditLog
from skillcell.dispatcher.audit.tables import checkpoints, entries

_PAGE = 2000
# A quiet log has a checkpoint for each call, and a signature costs as much to verify as fifty entries.
_BETWEEN_CHECKPOINTS = 64


def export(log: AuditLog, tenant: str) -> Iterator[bytes]:
    (size, newest), handovers, verifier = log.newest(tenant), log.handovers(tenant), log.signer(tenant).verifier
    keys = [*(key for key, _ in handovers), str(verifier)]
    yield to_json({"format": 1, "log": verifier.origin, "keys": keys}) + b"\n"
    needed = {parse_unverified(note)[1].size for _, note in handovers}
    rows = sql.select(entries.c.seq, entries.c.leaf, entries.c.nodes).where(entries.c.tenant == tenant)
    signed = sql.select(checkpoints.c.size, checkpoints.c.note).where(checkpoints.c.tenant == tenant)
    after, hashes = -(2**62), list[bytes]()
    # With no checkpoint at all, whatever entries there are must show.
    last = size - 1 if size else 2**62
    while True:
        with log.engine.connect() as connection:
            query = rows.where(entries.c.seq > after, entries.c.seq <= last).order_by(entries.c.seq).limit(_PAGE)
            if not (page := connection.execute(query).all()):
                break
            within = signed.where(checkpoints.c.size > page[0].seq, checkpoints.c.size <= page[-1].seq + 1)
            notes = {at: note for at, note in connection.execute(within) if at != size}
        lines = []
        for seq, leaf, nodes in page:
            lines.append(leaf.encode() + b"\n")
            hashes.append(nodes[:HASH_BYTES])
            if seq + 1 in notes and (len(hashes) >= _BETWEEN_CHECKPOINTS or seq + 1 in needed):
                lines.append(_checkpoint_line(notes[seq + 1], hashes))
                hashes = []
        after = page[-1].seq
        yield b"".join(lines)
    yield _checkpoint_line(newest, hashes)


def _checkpoint_line(note: str, hashes: list[bytes]) -> bytes:
    """With the hashes of the entries since the one before, by which a reviewer can tell which entry was changed."""
    return to_json({"checkpoint": note, "leaves": b64encode(b"".join(hashes)).decode()}) + b"\n"
