"""Verifies an export with nothing but the log's public key."""

from collections.abc import Iterable
from dataclasses import dataclass

from pydantic_core import from_json

from skillcell.audit.checkpoint import Verifier, broken
from skillcell.audit.merkle import Frontier
from skillcell.contract import SkillcellError


@dataclass(frozen=True)
class Verified:
    entries: int
    checkpoints: int
    # The newest one. Kept, it exposes a log that is later shortened or rewritten.
    checkpoint: str


def verify(lines: Iterable[bytes], verifier: Verifier, kept: str | None = None) -> Verified:
    earlier = verifier.open(kept) if kept else None
    frontier, signed, count, note = Frontier(), 0, 0, ""
    # JSON holds no raw line break, so one that an editor changed cannot hide an edit.
    stripped = (line.rstrip(b"\r\n") for line in lines if line.strip())
    _check_header(next(stripped, b""))
    for line in stripped:
        if line.startswith(b'{"checkpoint":'):
            note = _note(line)
            checkpoint = verifier.open(note)
            if checkpoint.size != frontier.size:
                raise broken(f"a checkpoint covers {checkpoint.size} entries, but {frontier.size} stand before it")
            if checkpoint.root != frontier.root():
                raise broken(f"an entry from {signed} to {frontier.size - 1} was changed")
            signed, count = frontier.size, count + 1
            continue
        if not line.startswith(b'{"seq":%d,' % frontier.size):
            raise broken(f"entry {frontier.size} is missing, out of order or changed")
        frontier.append(line)
        if earlier and earlier.size == frontier.size and earlier.root != frontier.root():
            raise broken(f"its first {earlier.size} entries are not those of the kept checkpoint")
    if not count or signed != frontier.size:
        raise broken(f"no checkpoint covers the entries from {signed} on")
    if earlier and earlier.size > signed:
        raise broken(f"it has {signed} entries, but the kept checkpoint has {earlier.size}")
    return Verified(signed, count, note)


def _check_header(line: bytes) -> None:
    if not line.removeprefix(b"\xef\xbb\xbf").startswith(b'{"format":1,"log":'):
        hint = "Use the file exactly as `skillcell audit export` wrote it."
        raise SkillcellError("invalid_request", "That is not an audit export of format 1.", hint)


def _note(line: bytes) -> str:
    try:
        (note,) = from_json(line).values()
        return str(note)
    except ValueError as error:
        raise broken("a checkpoint cannot be read") from error
