"""Checkpoints as C2SP signed notes: https://c2sp.org/tlog-checkpoint and https://c2sp.org/signed-note."""

import hmac
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from skillcell.contract import SkillcellError

_ED25519 = b"\x01"
_SUCCESSOR = "next-key "


def broken(message: str, unless: str = "") -> SkillcellError:
    """The error for a log that fails a check. `unless` names an innocent explanation, if there is one."""
    advice = "the log as altered, and compare it with an earlier export or a backup."
    hint = f"Unless {unless}, treat {advice}" if unless else f"Treat {advice}"
    return SkillcellError("audit_broken", f"The audit log does not verify: {message}.", hint)


@dataclass(frozen=True)
class Checkpoint:
    """A statement that the log's first `size` entries have this Merkle root."""

    size: int
    root: bytes
    # Set on a *handover*: the key that signs from here on. Both it and the old key sign such a checkpoint.
    successor: str | None = None


def parse_unverified(note: str) -> tuple[str, Checkpoint]:
    """The name of a note's log (its origin), and its checkpoint. No signature is checked."""
    try:
        origin, size, root, *more = note.partition("\n\n")[0].split("\n")
        successor = next((line.removeprefix(_SUCCESSOR) for line in more if line.startswith(_SUCCESSOR)), None)
        return origin, Checkpoint(int(size), b64decode(root, validate=True), successor)
    except ValueError:
        hint = "`skillcell audit checkpoint` prints one."
        raise SkillcellError("invalid_request", "That is not a checkpoint.", hint) from None


class VerifierKey:
    """The public key of one log, in the text form of signed notes: `origin+id+key`."""

    def __init__(self, origin: str, key: Ed25519PublicKey) -> None:
        self.origin, self._key = origin, key
        self._typed = _ED25519 + key.public_bytes_raw()
        self.id = sha256(origin.encode() + b"\n" + self._typed).digest()[:4]

    def __str__(self) -> str:
        return f"{self.origin}+{self.id.hex()}+{b64encode(self._typed).decode()}"

    @classmethod
    def parse(cls, text: str) -> "VerifierKey":
        try:
            origin, _, encoded = text.strip().split("+", 2)
            verifier = cls(origin, Ed25519PublicKey.from_public_bytes(b64decode(encoded, validate=True)[1:]))
            if str(verifier) == text.strip():
                return verifier
        except ValueError:
            pass
        raise SkillcellError("invalid_request", "That is not a verifier key.", "`skillcell audit key` prints it.")

    def open(self, note: str) -> Checkpoint:
        """The checkpoint in a note, if this key has signed it. Signatures by other keys are ignored."""
        text, _, signatures = note.partition("\n\n")
        for line in signatures.splitlines():
            try:
                dash, name, encoded = line.split(" ")
                signature = b64decode(encoded, validate=True)
                if (dash, name, signature[:4]) != ("—", self.origin, self.id):
                    continue
                self._key.verify(signature[4:], f"{text}\n".encode())
            except (ValueError, InvalidSignature):
                continue
            origin, checkpoint = parse_unverified(note)
            if origin == self.origin:
                return checkpoint
        raise broken("a checkpoint is not signed by this key", unless="it is another tenant's, or of an earlier key")

    def after(self, handovers: Iterable[str]) -> "VerifierKey":
        """Follows the handovers from this key to the latest one. Those from before this key are ignored."""
        current = self
        for note in handovers:
            with suppress(SkillcellError):
                current = VerifierKey.parse(current.open(note).successor or "")
        return current


class Signer:
    """Signs one tenant's checkpoints, with a key of that tenant's own that is derived from the installation's."""

    def __init__(self, seed_hex: str, installation: str, tenant: str) -> None:
        origin = f"skillcell/{installation}/{tenant}"
        self._key = Ed25519PrivateKey.from_private_bytes(
            hmac.digest(bytes.fromhex(seed_hex), origin.encode(), "sha256")
        )
        self.verifier = VerifierKey(origin, self._key.public_key())

    def _signature_line(self, text: str) -> str:
        return f"— {self.verifier.origin} {b64encode(self.verifier.id + self._key.sign(text.encode())).decode()}\n"

    def sign(self, size: int, root: bytes, successor: "Signer | None" = None) -> str:
        """With `successor` the note is a handover, which names the next key and is signed by both."""
        text = f"{self.verifier.origin}\n{size}\n{b64encode(root).decode()}\n"
        signers = [self]
        if successor:
            text += f"{_SUCCESSOR}{successor.verifier}\n"
            signers.append(successor)
        return text + "\n" + "".join(signer._signature_line(text) for signer in signers)
