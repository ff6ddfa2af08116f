"""Writes inclusion proofs in the format of https://c2sp.org/tlog-proof, and verifies the receipts made of them."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from skillcell.contract.audit import Proved, Receipt
from skillcell.core.proofs import merkle
from skillcell.core.proofs.checkpoint import VerifierKey, broken

_HEADER = "c2sp.org/tlog-proof@v1"
_SALT_BYTES = 16
# These are copied from the call's first event into what a receipt proves.
_REPORTED_FIELDS = ("tenant", "actor", "agent", "skill", "version", "digest", "signer", "rule", "trust")


def write(leaf: bytes, index: int, hashes: Sequence[bytes], checkpoint: str) -> str:
    lines = [_HEADER, f"extra {b64encode(leaf).decode()}", f"index {index}", *(b64encode(h).decode() for h in hashes)]
    return "\n".join(lines) + "\n\n" + checkpoint


def _entry(proved: Proved, verifier: VerifierKey) -> dict[str, Any]:
    """The event that one proof proves, with its payload if the receipt discloses that."""
    head, _, note = proved.proof.partition("\n\n")
    checkpoint = verifier.open(note)
    try:
        header, extra, index, *hashes = head.split("\n")
        leaf, number = b64decode(extra.removeprefix("extra "), validate=True), int(index.removeprefix("index "))
        path = [b64decode(one, validate=True) for one in hashes]
        salted = None if proved.payload is None else (bytes.fromhex(proved.salt or ""), proved.payload.encode())
    except ValueError as error:
        raise broken("a proof cannot be read") from error
    well_formed = header == _HEADER and all(len(one) == merkle.HASH_BYTES for one in path)
    if not (well_formed and merkle.includes(leaf, number, checkpoint.size, checkpoint.root, path)):
        raise broken(f"entry {number} is not in the tree that was signed")
    event: dict[str, Any] = from_json(leaf)
    if salted:
        salt, payload = salted
        # If a salt could have any length, the start of the payload could be moved into it and so be hidden.
        if len(salt) != _SALT_BYTES or hashlib.sha256(salt + payload).hexdigest() != event.get("payload_sha256"):
            raise broken(f"the content of entry {number} is not what was hashed")
        event["payload"] = from_json(payload)
    return event


def verify(receipt: Receipt, trusted: VerifierKey) -> dict[str, Any]:
    """What the receipt proves. Nothing in it comes from outside the proved entries."""
    verifier = trusted.after(receipt.handovers)
    events = sorted((_entry(one, verifier) for one in receipt.entries), key=lambda event: event["seq"])
    if any(event.get("call_id") != receipt.call_id for event in events):
        raise broken("an entry of the receipt is of another call")
    # The earliest event of each type, without the prefix `call.` or `plan.`.
    by_type = {event["type"].partition(".")[2]: event for event in reversed(events)}
    start = by_type.get("accepted") or by_type.get("dry_run") or by_type.get("refused")
    if start is None:
        raise broken("the receipt lacks the call's first entry")
    # A refusal is both the first event and the last, and its payload is the result and not the input.
    end = by_type.get("finished") or (start if start["type"].endswith(".refused") else {})
    given = {} if start is end else start
    return {
        "call_id": receipt.call_id,
        "time": start["time"],
        **{name: start.get(name) for name in _REPORTED_FIELDS},
        "decision": start["type"].partition(".")[2],
        "approver": by_type.get("approved", {}).get("approver"),
        "outcome": end.get("outcome"),
        "input_sha256": given.get("payload_sha256"),
        "result_sha256": end.get("payload_sha256"),
        "input": given.get("payload"),
        "result": end.get("payload"),
    }
