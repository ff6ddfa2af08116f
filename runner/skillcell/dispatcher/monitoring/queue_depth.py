"""Samples how many calls wait, for the console's plots."""

import time

from skillcell.core.catalog.state import Catalog
from skillcell.core.queue.stats import QueueStats
from skillcell.dispatcher.audit import tallies
from skillcell.dispatcher.audit.log import AuditLog
from skillcell.dispatcher.audit.tables import minutes


class QueueDepthSampler:
    """Keeps each minute's deepest backlog of each tenant, beside that minute's counts of calls."""

    def __init__(self, stats: QueueStats, catalog: Catalog, log: AuditLog) -> None:
        self._stats, self._catalog, self._log = stats, catalog, log

    def sample(self) -> None:
        minute = int(time.time() // 60)
        # Anyone who can write to Redis could add names there, so only the ledger's tenants get a row.
        for tenant in self._stats.tenants_with_backlog() & self._catalog.policies.keys():
            queued = self._stats.depth(tenant).queued
            with self._log.locked() as connection:
                tallies.merge(connection, minutes, tenant, {(minute,): {"max_queued": queued}})
