"""Suspends, resumes and removes tenants. A removed tenant loses its rights at once, and its data after an export."""

from collections.abc import Iterator

import redis

from skillcell.contract import SkillcellError
from skillcell.contract.names import SYSTEM
from skillcell.core.catalog.entries import Change, Release, TenantStatus, Token
from skillcell.core.catalog.state import Catalog
from skillcell.core.events.types import TenantChanged, TenantEventType, TenantPurged
from skillcell.core.files.large_values import LargeValues
from skillcell.core.files.store import Files
from skillcell.core.queue.reaper import end_or_retry
from skillcell.core.queue.records import Records
from skillcell.core.queue.stats import QueueStats
from skillcell.core.redis_store import keys
from skillcell.dispatcher.admin import stages
from skillcell.dispatcher.admin.writer import LedgerWriter, Mutation
from skillcell.dispatcher.audit.appender import Appender
from skillcell.dispatcher.audit.log import AuditLog

_EVENT_OF_STATUS: dict[TenantStatus, TenantEventType] = {
    "active": "tenant.resumed",
    "suspended": "tenant.suspended",
    "removed": "tenant.removed",
}


def installed_from(catalog: Catalog, tenant: str) -> Iterator[Release]:
    """The copies of this tenant's releases that other tenants have installed."""
    own = (one for skill in catalog.skills.get(tenant, {}).values() for one in skill.releases.values())
    return stages.installed_copies(catalog, tenant, own)


def set_status(catalog: Catalog, tenant: str, status: TenantStatus) -> Iterator[Mutation]:
    if catalog.tenant_status.get(tenant, "active") == status:
        return
    catalog.policy(tenant)  # Raises if there is no such tenant.
    if status == "removed":
        if catalog.is_active(tenant):
            hint = f"Removal is final, so `skillcell tenant suspend {tenant}` comes first."
            raise SkillcellError("conflict", f"Tenant {tenant} is active.", hint)
        yield from stages.revoke_installed(tenant, installed_from(catalog, tenant), "Its publisher was removed.")
    yield Mutation(tenant, TenantChanged(type=_EVENT_OF_STATUS[status]), [Change("tenant", tenant, tenant, status)])


class TenantPurger:
    """Deletes what a removed tenant left: its calls, its ledger values, its files and its audit log."""

    def __init__(
        self,
        writer: LedgerWriter,
        connection: redis.Redis,
        records: Records,
        appender: Appender,
        audit: AuditLog,
        files: Files,
        values: LargeValues,
    ) -> None:
        self._writer, self._redis, self._records = writer, connection, records
        self._appender, self._audit, self._files, self._values = appender, audit, files, values

    def open_calls(self, tenant: str) -> int:
        """Cancel a removed tenant's waiting calls, and return how many of its calls have still not ended."""
        for lease in self._records.cancel_waiting(tenant):
            end_or_retry(self._records, lease)
        return QueueStats(self._redis).unfinished(tenant)

    def purge(self, by: Token, tenant: str, exported: int) -> None:
        """Delete the data, provided that `exported` is the size of the tenant's log. Safe to repeat after a failure."""
        if self._writer.catalog.tenant_status.get(tenant) != "removed" or self.open_calls(tenant):
            message = f"Tenant {tenant} is not removed, or still has open calls."
            raise SkillcellError("conflict", message, "Use `skillcell tenant remove`.")
        self._appender.flush(tenant)
        size, note = self._audit.newest(tenant)
        if size not in (0, exported):
            message = f"The log of {tenant} has {size} entries, and the export {exported}."
            raise SkillcellError("conflict", message, "Export it again. Nothing was deleted.")
        if size:
            # The last checkpoint goes into the operator's log, so that the export can still be shown to be complete.
            mutation = Mutation(
                SYSTEM, TenantPurged(removed=tenant, checkpoint=note), [Change("tenant", tenant, tenant, "removed")]
            )
            self._writer.commit(by, lambda _: [mutation])
        self._writer.compact()
        self._files.remove_all(tenant)
        self._values.erase(tenant)
        self._redis.delete(keys.load(tenant))
        self._audit.drop(tenant)
