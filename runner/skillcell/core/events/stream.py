"""Audit events in the Redis stream: encrypting them, writing them, and reading them back."""

import hashlib
import os
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple, Unpack

import redis
from pydantic_core import from_json, to_json

from skillcell.contract.names import new_id
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.events.types import Details, Event, Subject
from skillcell.core.redis_store import keys

# The one field of an entry in the stream.
FIELD = b"e"
_SALT_BYTES = 16


class Payload(NamedTuple):
    """What an event keeps beside the log. The log holds the hash of the salt followed by the content."""

    salt: bytes
    content: bytes


def serialise(tenant: str, details: Details, **subject: Unpack[Subject]) -> bytes:
    header = {"id": new_id(), "time": datetime.now(UTC), "tenant": tenant, "type": details.type}
    fields = {**header, **subject, **vars(details)}
    return to_json({name: value for name, value in fields.items() if value is not None})


def encrypt(cipher: Cipher, tenant: str, details: Details, payload: bytes = b"", **subject: Unpack[Subject]) -> bytes:
    """An event as it is stored in Redis. Pass it to the script that makes the change which it records."""
    salt = os.urandom(_SALT_BYTES) if payload else b""
    return cipher.encrypt(b"".join((serialise(tenant, details, **subject), b"\n", salt, payload)), "event")


def decrypt(cipher: Cipher, encrypted: bytes | None) -> tuple[Event, Payload | None]:
    text, _, salted = cipher.decrypt(encrypted, "event").partition(b"\n")
    event: Event = from_json(text)
    if not salted:
        return event, None
    event["payload_sha256"] = hashlib.sha256(salted).hexdigest()
    return event, Payload(salted[:_SALT_BYTES], salted[_SALT_BYTES:])


def payload_of(cipher: Cipher, event: Event, encrypted: bytes | None) -> Payload | None:
    """The payload that is stored beside a logged event, or None if it is missing or belongs to another event."""
    with suppress(ForgedError):
        original, payload = decrypt(cipher, encrypted)
        if original == {name: value for name, value in event.items() if name != "seq"}:
            return payload
    return None


def write(connection: redis.Redis, encrypted: bytes) -> None:
    connection.xadd(keys.AUDIT_EVENTS, {FIELD: encrypted})


class EventWriter:
    """Records the events that go with no change of state, such as a read."""

    def __init__(self, connection: redis.Redis, cipher: Cipher) -> None:
        self._redis, self._cipher = connection, cipher

    def record(self, tenant: str, details: Details, payload: bytes = b"", **subject: Unpack[Subject]) -> None:
        write(self._redis, encrypt(self._cipher, tenant, details, payload, **subject))
