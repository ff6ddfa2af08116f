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
    """The periodic tasks on every tenant's log. It is harmless that each dispatcher runs them."""

    def __init__(self, log: AuditLog, ledger: Ledger, events: EventWriter, copies_url: str | None) -> None:
        self._log, self._ledger, self._events = log, ledger, events
        with store_errors("checkpoint store"):
            self._copies = from_url(copies_url) if copies_url else None
        # For each tenant, the size of the last checkpoint that this dispatcher copied.
        self._copied: dict[str, int] = {}

    def copy_checkpoints(self) -> None:
        """Copy new checkpoints to the checkpoint store, if there is one. A copy exposes a later rewrite of the log."""
        if self._copies is None:
            return
        for tenant in (SYSTEM, *self._ledger.sync().policies):
            size, note = self._log.newest(tenant)
            if size == self._copied.get(tenant, 0):
                continue
            # The name includes a hash of the content, so a rewritten log's checkpoint cannot replace the true one.
            name = f"{tenant}/{size:015}-{hashlib.sha256(note.encode()).hexdigest()[:16]}.checkpoint"
            with store_errors("checkpoint store"):
                obstore.put(self._copies, name, note.encode())
            self._copied[tenant] = size

    def expire_payloads(self) -> None:
        """Erase the payloads that are older than their tenant's policy keeps them."""
        for tenant, policy in list(self._ledger.sync().policies.items()):
            days = policy.payload_retention_days
            if days and (count := erasure.expire(self._log, tenant, days)):
                self._events.record(tenant, AuditErased(retention_days=days, payloads=count), actor="system")
