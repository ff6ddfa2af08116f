"""Audit events on their way through Redis, before the sealer moves them into the log."""

import hashlib
import os
from datetime import UTC, datetime
from typing import Any

import redis
from pydantic_core import from_json, to_json

from skillcell.contract.names import new_id
from skillcell.signing.box import Box

STREAM = "sc:audit"
FIELD = b"e"


def seal(box: Box, tenant: str, type: str, payload: bytes = b"", **facts: object) -> bytes:
    """`facts` go into the tree for good. `payload` stays beside it, under a salted hash, and can be erased."""
    event = {"id": new_id(), "time": datetime.now(UTC), "tenant": tenant, "type": type}
    event.update((name, fact) for name, fact in facts.items() if fact is not None)
    salted = os.urandom(16) + payload if payload else b""
    return box.seal(to_json(event) + b"\n" + salted, "event")


def unseal(box: Box, sealed: bytes | None) -> tuple[dict[str, Any], bytes]:
    """Returns the event, and its payload behind the salt."""
    text, _, salted = box.open(sealed, "event").partition(b"\n")
    event: dict[str, Any] = from_json(text)
    if salted:
        event["payload_sha256"] = hashlib.sha256(salted).hexdigest()
    return event, salted[16:]


def record(connection: redis.Redis, sealed: bytes) -> None:
    """Writes an event that goes with no change of state."""
    connection.xadd(STREAM, {FIELD: sealed})
