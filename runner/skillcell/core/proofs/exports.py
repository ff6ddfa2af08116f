"""Verifies an export with nothing but a public key of the log, from before or after a rotation."""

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
    entries: int
    checkpoints: int
    # The newest one. Kept, it exposes a log that is later shortened or rewritten.
    checkpoint: str
    # The one that signs now.
    key: str


def read_kept(note: str, verifier: VerifierKey) -> Checkpoint:
    """A reviewer's own copy can only make the check stricter, so it may be of any of the log's keys."""
    origin, checkpoint = parse_unverified("\n".join(line.strip() for line in note.strip().split("\n")))
    if origin != verifier.origin:
        message = f"The kept checkpoint is of {origin}, not of {verifier.origin}."
        raise SkillcellError("invalid_request", message, "Keep one file for each tenant.")
    return checkpoint


def verify(lines: Iterable[bytes], trusted: VerifierKey, kept: Iterable[str] = ()) -> Verified:
    earlier: dict[int, set[bytes]] = {}
    for one in (read_kept(note, trusted) for note in kept):
        earlier.setdefault(one.size, set()).add(one.root)
    # JSON holds no raw line break, so one that an editor changed cannot hide an edit.
    stripped = (line.rstrip(b"\r\n") for line in lines if line.strip())
    signer, vouched = _first_key(next(stripped, b""), trusted), False
    frontier, signed, hashes = merkle.Frontier(), merkle.Frontier(), bytearray()
    count, note, agreed = 0, "", 0
    for line in stripped:
        if not line.startswith(b'{"checkpoint":'):
            if not line.startswith(b'{"seq":%d,' % frontier.size):
                raise broken(f"entry {frontier.size} is missing, out of order or changed")
            hashes += frontier.append(line)[: merkle.HASH_BYTES]
            if frontier.size in earlier:
                if earlier[frontier.size] != {frontier.root()}:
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
        vouched = vouched or str(signer) == str(trusted)
        if checkpoint.successor:
            signer = VerifierKey.parse(checkpoint.successor)
            signer.open(note)
            vouched = vouched or str(signer) == str(trusted)
        signed, hashes, count = copy.deepcopy(frontier), bytearray(), count + 1
    if not count or signed.size != frontier.size:
        raise broken(f"no checkpoint covers the entries from {signed.size} on")
    if not vouched:
        raise broken("it is not signed by this key")
    if max(earlier, default=0) > signed.size:
        short = f"entry {signed.size} is missing: it ends there, but the kept checkpoint has {max(earlier)}"
        raise broken(short, unless="it is an export from before that checkpoint")
    return Verified(signed.size, count, note, str(signer))


def _first_bad(before: merkle.Frontier, found: list[bytes], claimed: list[bytes], checkpoint: Checkpoint) -> str:
    """The hashes beside a checkpoint are believed only if they lead to its signed root."""
    start = before.size
    for one in claimed:
        before.append_hash(one)
    if (before.size, before.root()) == (checkpoint.size, checkpoint.root):
        at = next((at for at, pair in enumerate(zip(found, claimed, strict=False)) if pair[0] != pair[1]), None)
        if at is not None:
            return f"entry {start + at} was changed"
    if (end := start + len(found)) != checkpoint.size:
        problem = "is missing" if end < checkpoint.size else "stands before a checkpoint that does not cover it"
        return f"entry {min(end, checkpoint.size)} {problem}"
    return f"the first entry that was changed is among {start} to {end - 1}, whose stored hashes were changed too"


def _first_key(line: bytes, trusted: VerifierKey) -> VerifierKey:
    try:
        header = from_json(line.removeprefix(b"\xef\xbb\xbf"))
        keys = (
            [str(key) for key in header["keys"]]
            if list(header) == ["format", "log", "keys"] and header["format"] == 1
            else None
        )
    except (ValueError, KeyError, TypeError):
        keys = None
    if not keys:
        hint = "Use the file exactly as `skillcell audit export` wrote it."
        raise SkillcellError("invalid_request", "That is not an audit export of format 1.", hint)
    if str(trusted) not in keys:
        raise broken("it is not signed by this key")
    return VerifierKey.parse(keys[0])


def _checkpoint(line: bytes) -> tuple[str, bytes]:
    try:
        found = from_json(line)
        # With other keys, a line that no signature covers could pass for an event.
        if len(found) > 2:
            raise ValueError("it has other keys")
        return str(found["checkpoint"]), b64decode(found["leaves"])
    except (ValueError, KeyError, TypeError) as error:
        raise broken("a checkpoint cannot be read") from error
