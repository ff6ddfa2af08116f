"""Holds a tenant's own admins to its share of the ledger: in the size of its records, and in how fast they change."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.catalog import growth
from skillcell.core.catalog.entries import Token
from skillcell.core.catalog.state import Catalog
from skillcell.dispatcher.admin.writer import LedgerWriter, Mutation

_LONGEST_PAUSE_S = 0.05


class ChangePace:
    """Lets each tenant make one change at a time, with a pause before the next.

    A call that meets a change is decided again once the ledger's lock is free, so changes with no gap would starve it.
    """

    def __init__(self) -> None:
        self._locks: dict[str, threading.Lock] = {}
        self._next_at: dict[str, float] = {}

    @contextmanager
    def turn(self, tenant: str) -> Iterator[None]:
        with self._locks.setdefault(tenant, threading.Lock()):
            time.sleep(max(self._next_at.get(tenant, 0) - time.monotonic(), 0))
            started = time.monotonic()
            try:
                yield
            finally:
                ended = time.monotonic()
                self._next_at[tenant] = ended + min(3 * (ended - started), _LONGEST_PAUSE_S)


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

    @cached_property
    def _pace(self) -> ChangePace:
        return ChangePace()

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

        with self._pace.turn(tenant):
            return super().commit(by, within_limits)
