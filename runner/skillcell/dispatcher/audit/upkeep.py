"""What is done to the logs on a timer: checkpoints are copied, and payloads expire."""

import hashlib

import obstore
from obstore.store import from_url

from skillcell.contract.names import SYSTEM
from skillcell.core.events.stream import EventWriter
from skillcell.core.events.types import AuditErased
from skillcell.core.files.store import store_errors
from skillcell.core.ledger.ledger import Ledger
from skillcell.dispatcher.audit import erasure
from skillcell.dispatcher.audit.log import AuditLog


class AuditUpkeep:
    def __init__(self, log: AuditLog, ledger: Ledger, events: EventWriter, copies_url: str | None) -> None:
        self._log, self._ledger, self._events = log, ledger, events
        with store_errors("checkpoint store"):
            self._copies = from_url(copies_url) if copies_url else None
        self._copied: dict[str, int] = {}

    def copy_checkpoints(self) -> None:
        for tenant in (SYSTEM, *self._ledger.sync().policies) if self._copies else ():
            size, note = self._log.newest(tenant)
            if self._copies and size != self._copied.get(tenant, 0):
                # Named by its content too, so that one of a rewritten log cannot replace the true one.
                name = f"{tenant}/{size:015}-{hashlib.sha256(note.encode()).hexdigest()[:16]}.checkpoint"
                with store_errors("checkpoint store"):
                    obstore.put(self._copies, name, note.encode())
                self._copied[tenant] = size

    def expire_payloads(self) -> None:
        for tenant, policy in list(self._ledger.sync().policies.items()):
            if (days := policy.payload_retention_days) and (count := erasure.expire(self._log, tenant, days)):
                self._events.record(tenant, AuditErased(retention_days=days, payloads=count), actor="system")
