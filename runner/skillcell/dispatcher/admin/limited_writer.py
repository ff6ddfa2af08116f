"""Holds a tenant's own admins to its share of the ledger: in the size of its records, and in how fast they change."""

import math
import time
from collections.abc import Callable, Iterable
from functools import cached_property

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.catalog import growth
from skillcell.core.catalog.entries import Token
from skillcell.core.catalog.state import Catalog
from skillcell.dispatcher.admin.writer import LedgerWriter, Mutation


class ChangeRate:
    """A leaky bucket of bytes for each tenant. A change of any size passes while the bucket is not full."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._empty_at: dict[str, float] = {}

    def check(self, tenant: str) -> None:
        burst_s = limits.CHANGED_BYTES_BURST / limits.CHANGED_BYTES_PER_S
        now = self._clock()
        wait_s = math.ceil(self._empty_at.get(tenant, now) - now - burst_s)
        if wait_s > 0:
            message = f"Tenant {tenant} changes its policy and other records faster than it may (rule tenant-changes)."
            hint = f"Try again in {wait_s} s."
            raise SkillcellError("rate_limited", message, hint, rule="tenant-changes", retry_after_s=wait_s)

    def charge(self, tenant: str, size: int) -> None:
        now = self._clock()
        drain_s = (size + limits.CHANGE_COST_BYTES) / limits.CHANGED_BYTES_PER_S
        self._empty_at[tenant] = max(self._empty_at.get(tenant, now), now) + drain_s


class LimitedWriter(LedgerWriter):
    """The dispatcher's writer. The operator's changes and the system's own pass unchecked."""

    @cached_property
    def _rate(self) -> ChangeRate:
        return ChangeRate()

    def commit(self, by: Token | None, decide: Callable[[Catalog], Iterable[Mutation]]) -> list[Mutation]:
        if by is None or by.tenant is None:
            return super().commit(by, decide)
        tenant, charged = by.tenant, False

        # This runs under the ledger's lock, so requests that come together cannot all pass on the same room.
        def within_limits(catalog: Catalog) -> list[Mutation]:
            nonlocal charged
            mutations = list(decide(catalog))
            changes = [change for mutation in mutations for change in mutation.changes]
            adding = [change for change in changes if not growth.takes_away(catalog, change)]
            # A rollback also names the version that takes over.
            if len(adding) < len(changes):
                adding = [change for change in adding if change.table not in ("stage", "current")]
            if adding:
                if not charged:
                    self._rate.check(tenant)
                growth.check_room(catalog, tenant, adding)
            if changes and not charged:
                self._rate.charge(tenant, len(to_json(changes)))
                charged = True
            return mutations

        return super().commit(by, within_limits)
