"""Verifies an export with nothing but a public key of the log, from before or after a rotation.

An export is JSON lines: a header that lists the log's keys, then the entries in order, with a checkpoint after each
batch. A checkpoint's line also has the leaf hashes of its batch, which serve only to say which entry was changed.
"""

import copy
from base64 import b64decode
from collections.abc import Iterable
from dataclasses import dataclass

from pydantic_core import from_json

from skillcell.contract import SkillcellError
from skillcell.core.proofs import merkle
from skillcell.core.proofs.checkpoint import Checkpoint, VerifierKey, broken, parse_unverified


@dataclass(frozen=True)
class Verified:
    """What a sound export holds."""

    entries: int
    checkpoints: int
    # The newest checkpoint. A reviewer who keeps it can later detect that the log was shortened or rewritten.
    checkpoint: str
    # The key that signs at the end of the export.
    key: str


def read_kept(note: str, verifier: VerifierKey) -> Checkpoint:
    """Reads a checkpoint that a reviewer kept. It can only make a check stricter, so its signature is not checked."""
    origin, checkpoint = parse_unverified("\n".join(line.strip() for line in note.strip().split("\n")))
    if origin != verifier.origin:
        message = f"The kept checkpoint is of {origin}, not of {verifier.origin}."
        raise SkillcellError("invalid_request", message, "Keep one file for each tenant.")
    return checkpoint


def verify(lines: Iterable[bytes], trusted: VerifierKey, kept: Iterable[str] = ()) -> Verified:
    """Raises unless every entry is under a checkpoint, `trusted` is one of the signers, and `kept` all agree."""
    kept_roots: dict[int, set[bytes]] = {}
    for one in (read_kept(note, trusted) for note in kept):
        kept_roots.setdefault(one.size, set()).add(one.root)
    # JSON holds no raw line break, so it is safe to accept line endings that an editor has changed.
    stripped = (line.rstrip(b"\r\n") for line in lines if line.strip())
    # The header is not signed. Its first key is believed only once the handovers have linked it to the trusted key.
    signer = _first_key(next(stripped, b""), trusted)
    trusted_has_signed = False
    # The tree of all entries so far, the tree at the last checkpoint, and the leaf hashes since then.
    frontier = merkle.Frontier()
    signed = merkle.Frontier()
    hashes = bytearray()
    checkpoints = 0
    note = ""
    # How many entries a kept checkpoint has confirmed.
    agreed = 0
    for line in stripped:
        if not line.startswith(b'{"checkpoint":'):
            if not line.startswith(b'{"seq":%d,' % frontier.size):
                raise broken(f"entry {frontier.size} is missing, out of order or changed")
            hashes += frontier.append(line)[: merkle.HASH_BYTES]
            if frontier.size in kept_roots:
                if kept_roots[frontier.size] != {frontier.root()}:
                    rewritten = f"the first that differs is among entries {agreed} to {frontier.size - 1}"
                    raise broken(f"its first {frontier.size} entries are not those of the kept checkpoint; {rewritten}")
                agreed = frontier.size
            continue
        note, leaves = _checkpoint(line)
        try:
            checkpoint = signer.open(note)
        except SkillcellError:
            raise broken(f"the checkpoint over the entries from {signed.size} on is not signed by this key") from None
        if (checkpoint.size, checkpoint.root) != (frontier.size, frontier.root()):
            raise broken(_first_bad(signed, merkle.split(bytes(hashes)), merkle.split(leaves), checkpoint))
        signed_by = [str(signer)]
        if checkpoint.successor:
            signer = VerifierKey.parse(checkpoint.successor)
            signer.open(note)
            signed_by.append(str(signer))
        if str(trusted) in signed_by:
            trusted_has_signed = True
        signed = copy.deepcopy(frontier)
        hashes.clear()
        checkpoints += 1
    if not checkpoints or signed.size != frontier.size:
        raise broken(f"no checkpoint covers the entries from {signed.size} on")
    if not trusted_has_signed:
        raise broken("it is not signed by this key")
    if max(kept_roots, default=0) > signed.size:
        short = f"entry {signed.size} is missing: it ends there, but the kept checkpoint has {max(kept_roots)}"
        raise broken(short, unless="it is an export from before that checkpoint")
    return Verified(signed.size, checkpoints, note, str(signer))


def _first_bad(before: merkle.Frontier, found: list[bytes], claimed: list[bytes], checkpoint: Checkpoint) -> str:
    """Says which entry of a batch is wrong. The `claimed` hashes are believed only if they give the signed root."""
    start = before.size
    for one in claimed:
        before.append_hash(one)
    if (before.size, before.root()) == (checkpoint.size, checkpoint.root):
        for seq, (actual, expected) in enumerate(zip(found, claimed, strict=False), start):
            if actual != expected:
                return f"entry {seq} was changed"
    if (end := start + len(found)) != checkpoint.size:
        problem = "is missing" if end < checkpoint.size else "stands before a checkpoint that does not cover it"
        return f"entry {min(end, checkpoint.size)} {problem}"
    return f"the first entry that was changed is among {start} to {end - 1}, whose stored hashes were changed too"


def _first_key(line: bytes, trusted: VerifierKey) -> VerifierKey:
    try:
        header = from_json(line.removeprefix(b"\xef\xbb\xbf"))
        is_header = list(header) == ["format", "log", "keys"] and header["format"] == 1
        keys = [str(key) for key in header["keys"]] if is_header else []
    except (ValueError, KeyError, TypeError):
        keys = []
    if not keys:
        hint = "Use the file exactly as `skillcell audit export` wrote it."
        raise SkillcellError("invalid_request", "That is not an audit export of format 1.", hint)
    if str(trusted) not in keys:
        raise broken("it is not signed by this key")
    return VerifierKey.parse(keys[0])


def _checkpoint(line: bytes) -> tuple[str, bytes]:
    try:
        found = from_json(line)
        # No signature covers this line. If it could have other fields, a reader might take it for an event.
        if len(found) > 2:
            raise ValueError("it has other keys")
        return str(found["checkpoint"]), b64decode(found["leaves"])
    except (ValueError, KeyError, TypeError) as error:
        raise broken("a checkpoint cannot be read") from error
