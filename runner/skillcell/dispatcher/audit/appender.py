"""Moves audit events from Redis into the log. Any number of appenders may run at once."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import redis
import sqlalchemy as sql
import structlog

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.names import SYSTEM
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.events import stream
from skillcell.core.events.types import Event, ForgeryFound
from skillcell.core.files.large_values import LargeValues, inline_part, is_reference
from skillcell.core.proofs.checkpoint import broken
from skillcell.core.queue import scripts
from skillcell.core.redis_store import keys
from skillcell.core.redis_store.replication import Replication
from skillcell.dispatcher.audit.database import unavailable
from skillcell.dispatcher.audit.log import AuditLog, PendingEvent

_READ_AT_ONCE = 100
# One transaction takes no more than this.
_BATCH_EVENTS, _BATCH_BYTES = 1000, 16 * limits.MB

log = structlog.get_logger()


class _Queued(NamedTuple):
    pending: PendingEvent
    entry: scripts.StreamEntry
    # As the stream has it.
    stored: bytes


class Appender:
    """Appends the stream's events to the log, and takes them out of the stream only once that is committed."""

    def __init__(
        self,
        connection: redis.Redis,
        cipher: Cipher,
        audit: AuditLog,
        replication: Replication,
        values: LargeValues,
        observers: Sequence[Callable[[list[Event]], None]] = (),
    ) -> None:
        """Each event is shown to the observers of the one dispatcher that appended it."""
        self._redis, self._cipher, self._audit = connection, cipher, audit
        self._replication, self._values, self._observers = replication, values, observers
        self._lock = threading.Lock()
        # The tenants whose events cannot be appended, and why: in the flush under way, and in the last one.
        self._stuck: dict[str, SkillcellError] = {}
        self._last_stuck: dict[str, SkillcellError] = {}

    def flush(self, tenant: str | None = None) -> None:
        """Append every event that is in Redis now. Raises if those of `tenant` could not be."""
        with self._lock:
            self._stuck = {}
            newest: Any = self._redis.xrevrange(keys.AUDIT_EVENTS, count=1)
            if newest:
                # The log must not hold an end that a failover could take back. This is asked before the events are
                # read, because afterwards a new master would confirm events that only the old one had.
                self._replication.barrier()
                for batch in self._batches(until=newest[0][0]):
                    self._append(batch)
            self._last_stuck = self._stuck
            if tenant:
                self.raise_if_stuck(tenant)

    def raise_if_stuck(self, tenant: str) -> None:
        """Raise if the last flush had to leave some of the tenant's events in Redis."""
        if error := self._last_stuck.get(tenant):
            raise error

    def _batches(self, until: bytes) -> Iterator[list[_Queued]]:
        batch: list[_Queued] = []
        batch_bytes, start = 0, b"-"
        while True:
            page: Any = self._redis.xrange(keys.AUDIT_EVENTS, start, until, count=_READ_AT_ONCE)
            for position, fields in page:
                queued = self._read(position, fields)
                if queued is None:
                    continue
                batch.append(queued)
                batch_bytes += len(queued.pending[1] or b"")
                if len(batch) >= _BATCH_EVENTS or batch_bytes >= _BATCH_BYTES:
                    yield batch
                    batch, batch_bytes = [], 0
            if len(page) < _READ_AT_ONCE:
                break
            start = b"(" + page[-1][0]
        if batch:
            yield batch

    def _read(self, position: bytes, fields: dict[bytes, bytes]) -> _Queued | None:
        """None if the event must wait for the next flush."""
        stored, held_bytes = fields.get(stream.FIELD, b""), fields.get(b"bytes", b"")
        entry = scripts.StreamEntry(
            position=position.decode(),
            owner=fields.get(b"owner", b"").decode(errors="replace"),
            held_bytes=int(held_bytes[:12]) if held_bytes.isdigit() else 0,
        )
        pending = self._decrypt(stored)
        return _Queued(pending, entry, stored) if pending else None

    def _decrypt(self, stored: bytes) -> PendingEvent | None:
        try:
            event, payload = stream.decrypt(self._cipher, inline_part(stored))
        except ForgedError:
            log.warning("forged audit event refused")
            forgery = ForgeryFound(type="security.forged_event")
            return self._decrypt(stream.encrypt(self._cipher, SYSTEM, forgery, stored))
        if event["tenant"] in self._stuck:
            return None
        if not is_reference(stored):
            return event, stored if payload else None
        try:
            whole = self._values.load(stored)
        except SkillcellError as error:
            # Only this tenant's events wait for the store, and they keep their order.
            self._stuck[event["tenant"]] = error
            log.warning("a payload cannot be read from the file store", tenant=event["tenant"], reason=str(error))
            return None
        if whole is None:
            log.error("a payload is not in the file store", tenant=event["tenant"], call_id=event.get("call_id"))
        return event, whole

    def _append(self, batch: list[_Queued]) -> None:
        try:
            added = self._audit.append([queued.pending for queued in batch])
        except (sql.exc.OperationalError, sql.exc.InterfaceError) as error:
            raise unavailable(error) from error
        except Exception as error:
            # One tenant's damaged tree must not hold up the others, so each is tried alone. Its events wait in Redis.
            tenants = {queued.pending[0]["tenant"] for queued in batch}
            if len(tenants) == 1:
                tenant = tenants.pop()
                self._stuck[tenant] = broken("its stored tree is damaged, so new events cannot be added")
                log.error("cannot extend the audit log", tenant=tenant, reason=str(error))
                return
            for tenant in tenants:
                self._append([queued for queued in batch if queued.pending[0]["tenant"] == tenant])
            return
        for observe in self._observers:
            observe(added)
        references = [queued.stored for queued in batch if is_reference(queued.stored)]
        appended = scripts.RemoveAppended(events=[queued.entry for queued in batch], references=references)
        scripts.REMOVE_APPENDED.run(self._redis, appended)
