"""Audit events on their way through Redis, before the appender moves them into the log."""

import hashlib
import os
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import redis
from pydantic_core import from_json, to_json

from skillcell.contract.names import new_id
from skillcell.core.crypto.cipher import Cipher, ForgedError

STREAM = "sc:audit"
FIELD = b"e"
_SALT = 16


def describe(tenant: str, type: str, **facts: object) -> bytes:
    event = {"id": new_id(), "time": datetime.now(UTC), "tenant": tenant, "type": type}
    return to_json(event | {name: fact for name, fact in facts.items() if fact is not None})


def encrypt(cipher: Cipher, tenant: str, type: str, payload: bytes = b"", **facts: object) -> bytes:
    """`facts` go into the tree for good. `payload` stays beside it, under a salted hash, and can be erased."""
    salt = os.urandom(_SALT) if payload else b""
    return cipher.encrypt(b"".join((describe(tenant, type, **facts), b"\n", salt, payload)), "event")


def decrypt(cipher: Cipher, encrypted: bytes | None) -> tuple[dict[str, Any], bytes]:
    """Returns the event, and its salt and payload."""
    text, _, salted = cipher.decrypt(encrypted, "event").partition(b"\n")
    event: dict[str, Any] = from_json(text)
    if salted:
        event["payload_sha256"] = hashlib.sha256(salted).hexdigest()
    return event, salted


def payload_of(cipher: Cipher, event: dict[str, Any], encrypted: bytes | None) -> tuple[bytes, bytes] | None:
    """The salt and the payload, if what is stored is this very event's."""
    with suppress(ForgedError):
        original, salted = decrypt(cipher, encrypted)
        if salted and original == {name: fact for name, fact in event.items() if name != "seq"}:
            return salted[:_SALT], salted[_SALT:]
    return None


def record(connection: redis.Redis, encrypted: bytes) -> None:
    """Writes an event that goes with no change of state."""
    connection.xadd(STREAM, {FIELD: encrypted})
