"""Moves audit events from Redis into the log. Any number of appenders may run at once."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import redis
import sqlalchemy as sql
import structlog

from skillcell import limits
from skillcell.contract.names import SYSTEM
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.events import stream
from skillcell.core.events.types import Event, ForgeryFound
from skillcell.core.proofs.checkpoint import broken
from skillcell.core.redis_store import keys
from skillcell.core.redis_store.replication import Replication
from skillcell.dispatcher.audit.database import unavailable
from skillcell.dispatcher.audit.log import AuditLog, PendingEvent

_READ, _BATCH, _BATCH_BYTES = 100, 1000, 16 * limits.MB

log = structlog.get_logger()


class Appender:
    def __init__(
        self,
        connection: redis.Redis,
        cipher: Cipher,
        audit: AuditLog,
        replication: Replication,
        observers: Sequence[Callable[[list[Event]], None]] = (),
    ) -> None:
        """Each event is shown to the observers of the one dispatcher that appended it."""
        self._replication, self._observers = replication, observers
        self._redis, self._cipher, self._audit = connection, cipher, audit
        self._lock = threading.Lock()
        self._stuck: set[str] = set()

    def flush(self, tenant: str | None = None) -> None:
        """Appends every event that is in Redis now. Raises if those of `tenant` could not be."""
        with self._lock:
            self._stuck.clear()
            newest: Any = self._redis.xrevrange(keys.AUDIT_EVENTS, count=1)
            if newest:
                # The log must not hold an end that a failover could take back. Asked after the reading,
                # a new master would confirm events that only the old one had.
                self._replication.barrier()
            start = b"-"
            while newest and (batch := self._read(start, newest[0][0])):
                start = b"(" + next(reversed(batch))
                self._store(batch)
            if tenant in self._stuck:
                raise broken("its stored tree is damaged, so new events cannot be added")

    def _read(self, start: bytes, end: bytes) -> dict[bytes, PendingEvent]:
        batch: dict[bytes, PendingEvent] = {}
        size = 0
        while len(batch) < _BATCH and size < _BATCH_BYTES:
            page: Any = self._redis.xrange(keys.AUDIT_EVENTS, start, end, count=_READ)
            for position, fields in page:
                encrypted = fields.get(stream.FIELD, b"")
                batch[position] = self._open(encrypted)
                size += len(encrypted)
                start = b"(" + position
            if len(page) < _READ:
                break
        return batch

    def _open(self, encrypted: bytes) -> PendingEvent:
        try:
            event, payload = stream.decrypt(self._cipher, encrypted)
        except ForgedError:
            log.warning("forged audit event refused")
            return self._open(
                stream.encrypt(self._cipher, SYSTEM, ForgeryFound(type="security.forged_event"), encrypted)
            )
        return event, encrypted if payload else None

    def _store(self, batch: dict[bytes, PendingEvent]) -> None:
        try:
            added = self._audit.append(list(batch.values()))
        except (sql.exc.OperationalError, sql.exc.InterfaceError) as error:
            raise unavailable(error) from error
        except Exception as error:
            # One tenant's damaged tree must not hold up the others. Its events wait in Redis.
            tenants = {event["tenant"] for event, _ in batch.values()}
            if len(tenants) == 1:
                self._stuck |= tenants
                log.error("cannot extend the audit log", tenant=tenants.pop(), reason=str(error))
            for tenant in tenants:
                self._store({key: pending for key, pending in batch.items() if pending[0]["tenant"] == tenant})
            return
        for observe in self._observers:
            observe(added)
        self._redis.xdel(keys.AUDIT_EVENTS, *batch)
