"""Bounds what a tenant adds to the audit log by requests that `admit.lua` does not count, such as searches."""

import math
import threading
import time
from collections.abc import Callable
from typing import Unpack

import redis

from skillcell import limits
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events import stream
from skillcell.core.events.types import Details, Subject
from skillcell.core.queue import log_budget
from skillcell.dispatcher.traffic.holder import Holder, rate_limited
from skillcell.dispatcher.traffic.rates import Clock, LeakyBuckets, quotas_of


class BudgetedEvents(stream.EventWriter):
    """Refuses a request whose event its holder has no budget left for. No event is dropped.

    So `record` must come before the request has an effect or an answer. Otherwise `check` first, and use `record_done`.
    """

    def __init__(
        self,
        connection: redis.Redis,
        cipher: Cipher,
        catalog: Catalog,
        free_log_bytes: Callable[[], int | None],
        clock: Clock = time.monotonic,
    ) -> None:
        super().__init__(connection, cipher)
        self._catalog, self._free_log_bytes = catalog, free_log_bytes
        self._lock = threading.Lock()
        # They are filled with bytes, as the seconds that those take to drain.
        self._buckets = LeakyBuckets(clock)

    def record(self, tenant: str, details: Details, payload: bytes = b"", **subject: Unpack[Subject]) -> None:
        self.check(tenant, subject.get("actor") or "")
        self.record_done(tenant, details, payload, **subject)

    def record_done(self, tenant: str, details: Details, payload: bytes = b"", **subject: Unpack[Subject]) -> None:
        event = stream.encrypt(self._cipher, tenant, details, payload, **subject)
        self.charge(tenant, subject.get("actor") or "", event)
        stream.write(self._redis, event)

    def check(self, tenant: str, actor: str) -> None:
        bytes_per_s, burst_bytes = self._budget(tenant)
        for rule, key, _ in _scopes(tenant, actor):
            over_s = self._buckets.level_s(key) - burst_bytes / bytes_per_s
            if over_s > 0:
                problem = "has added as many searches, reads and repeats to the audit log as log_gb_per_day allows"
                raise rate_limited(Holder(tenant, actor), rule, problem, math.ceil(over_s))

    def charge(self, tenant: str, actor: str, event: bytes) -> None:
        bytes_per_s, _ = self._budget(tenant)
        with self._lock:
            for _, key, share in _scopes(tenant, actor):
                self._buckets.add(key, log_budget.cost_of(event) / (bytes_per_s * share))

    def _budget(self, tenant: str) -> tuple[float, float]:
        budget = log_budget.budget_of(quotas_of(self._catalog, tenant), self._free_log_bytes())
        return budget.bytes_per_ms * 1000, budget.burst_bytes


def _scopes(tenant: str, actor: str) -> list[tuple[str, tuple[object, ...], float]]:
    """The rule, the bucket and the share of each bound. Agents cannot use up what their tenant's auditors may add."""
    is_agent = actor.startswith("agent:")
    return [("agent-log", (tenant, actor), limits.AGENT_SHARE), ("tenant-log", (tenant, is_agent), 1)]
