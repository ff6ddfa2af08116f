"""Moves audit events from Redis into the log. Any number of appenders may run at once."""

import threading
from collections import defaultdict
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

_PAGE_EVENTS = 100
# A batch is appended in one transaction. It is closed by the first page that brings it to either of these sizes.
_BATCH_EVENTS = 1000
_BATCH_BYTES = 16 * limits.MB

# Events by their id in the Redis stream, oldest first.
_Batch = dict[bytes, PendingEvent]

log = structlog.get_logger()


class Appender:
    """Appends the events of the Redis stream to the log, and then deletes them from the stream."""

    def __init__(
        self,
        connection: redis.Redis,
        cipher: Cipher,
        audit: AuditLog,
        replication: Replication,
        observers: Sequence[Callable[[list[Event]], None]] = (),
    ) -> None:
        """The `observers` are shown the events that this appender added, so no two dispatchers count one event."""
        self._replication, self._observers = replication, observers
        self._redis, self._cipher, self._audit = connection, cipher, audit
        self._lock = threading.Lock()
        # The tenants whose events the current flush could not append.
        self._stuck: set[str] = set()

    def flush(self, tenant: str | None = None) -> None:
        """Append every event that is in Redis now. Raises if those of `tenant` could not be appended."""
        with self._lock:
            self._stuck.clear()
            newest: Any = self._redis.xrevrange(keys.AUDIT_EVENTS, count=1)
            if newest:
                self._append_through(newest[0][0])
            if tenant in self._stuck:
                raise broken("its stored tree is damaged, so new events cannot be added")

    def _append_through(self, last_id: bytes) -> None:
        # The log must not record a change that a failover could undo, so wait for the replicas. This comes before the
        # events are read: afterwards, a new master could confirm although only the old one had them.
        self._replication.barrier()
        start = b"-"
        while batch := self._read(start, last_id):
            start = _after(next(reversed(batch)))
            self._store(batch)

    def _read(self, start: bytes, end: bytes) -> _Batch:
        batch: _Batch = {}
        size = 0
        while len(batch) < _BATCH_EVENTS and size < _BATCH_BYTES:
            page: Any = self._redis.xrange(keys.AUDIT_EVENTS, start, end, count=_PAGE_EVENTS)
            for stream_id, fields in page:
                encrypted = fields.get(stream.FIELD, b"")
                batch[stream_id] = self._decrypt(encrypted)
                size += len(encrypted)
                start = _after(stream_id)
            if len(page) < _PAGE_EVENTS:
                break
        return batch

    def _decrypt(self, encrypted: bytes) -> PendingEvent:
        try:
            event, payload = stream.decrypt(self._cipher, encrypted)
        except ForgedError:
            log.warning("forged audit event refused")
            # The operator's log gets a report in its place, with the forged bytes as the payload.
            report = stream.encrypt(self._cipher, SYSTEM, ForgeryFound(type="security.forged_event"), encrypted)
            return self._decrypt(report)
        return event, encrypted if payload else None

    def _store(self, batch: _Batch) -> None:
        try:
            added = self._audit.append(list(batch.values()))
        except (sql.exc.OperationalError, sql.exc.InterfaceError) as error:
            raise unavailable(error) from error
        except Exception as error:
            # One tenant's damaged tree must not hold up the others, so each tenant is tried on its own. The events of
            # one that still fails stay in Redis.
            by_tenant: dict[str, _Batch] = defaultdict(dict)
            for stream_id, (event, payload) in batch.items():
                by_tenant[event["tenant"]][stream_id] = (event, payload)
            if len(by_tenant) > 1:
                for part in by_tenant.values():
                    self._store(part)
            else:
                (tenant,) = by_tenant
                self._stuck.add(tenant)
                log.error("cannot extend the audit log", tenant=tenant, reason=str(error))
            return
        for observe in self._observers:
            observe(added)
        self._redis.xdel(keys.AUDIT_EVENTS, *batch)


def _after(stream_id: bytes) -> bytes:
    """The start of an XRANGE that leaves this entry out."""
    return b"(" + stream_id
