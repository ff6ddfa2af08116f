"""What is done to the logs on a timer: checkpoints are copied, payloads expire and queues are measured."""

import hashlib
import time
from typing import Any

import obstore
import redis
from obstore.store import from_url

from skillcell.contract.names import SYSTEM
from skillcell.core import events
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.files.store import store_errors
from skillcell.core.ledger.ledger import Ledger
from skillcell.dispatcher.audit import erasure, tallies
from skillcell.dispatcher.audit.log import AuditLog
from skillcell.dispatcher.audit.tables import minutes


class Upkeep:
    def __init__(
        self, log: AuditLog, ledger: Ledger, connection: redis.Redis, cipher: Cipher, copies_url: str | None
    ) -> None:
        self._log, self._ledger, self._redis, self._cipher = log, ledger, connection, cipher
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
                facts = {"actor": "system", "retention_days": days, "payloads": count}
                events.record(self._redis, events.encrypt(self._cipher, tenant, "audit.erased", b"", **facts))

    def load(self, tenant: str) -> tuple[int, int]:
        """How many of a tenant's calls wait for a worker, and how many have one."""
        counts: Any = self._redis.hmget(f"sc:load:{tenant}", "open", "busy")
        held: Any = self._redis.zcard(f"sc:approvals:{tenant}")
        open, busy = (int(count or 0) for count in counts)
        return max(open - busy - held, 0), busy

    def measure_queues(self) -> None:
        waiting: Any = self._redis.zrange("sc:waiting", 0, -1)
        for tenant in {one.decode(errors="replace") for one in waiting} & self._ledger.catalog.policies.keys():
            depth = {(int(time.time() // 60),): {"max_queued": [self.load(tenant)[0]]}}
            with self._log.locked() as connection:
                tallies.count(connection, minutes, tenant, dict(depth))
