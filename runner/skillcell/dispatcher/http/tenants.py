"""Routes by which the operator lists, suspends and removes tenants."""

from typing import Annotated

from fastapi import APIRouter, Body

from skillcell.contract.admin import TenantList
from skillcell.contract.confirmations import TenantDataPurged, TenantRemoved, TenantResumed, TenantSuspended
from skillcell.core.catalog.entries import TenantStatus
from skillcell.core.catalog.state import Catalog
from skillcell.core.policy import ceilings
from skillcell.dispatcher.admin.tenants import TenantPurger, installed_from, set_status
from skillcell.dispatcher.admin.writer import LedgerWriter
from skillcell.dispatcher.http.auth import OperatorToken
from skillcell.dispatcher.http.blocking import FairRoute
from skillcell.dispatcher.http.dependencies import Inject, Paging

router = APIRouter(prefix="/v1/admin/tenants", tags=["tenants"], route_class=FairRoute)


@router.get("")
def tenants(by: OperatorToken, catalog: Inject[Catalog], paging: Paging) -> TenantList:
    """Every tenant with its status, including those that were removed."""
    statuses: dict[str, TenantStatus] = dict.fromkeys(catalog.policies, "active")
    statuses.update(catalog.tenant_status)
    page, cursor = paging.select(sorted(statuses), lambda name: (name,))
    above = {name: ceilings.describe_excess(policy) for name in page if (policy := catalog.policies.get(name))}
    return TenantList(
        tenants={name: statuses[name] for name in page},
        above_ceilings={name: lines for name, lines in above.items() if lines},
        next_cursor=cursor,
    )


@router.post("/{tenant}/suspend")
def suspend(by: OperatorToken, writer: Inject[LedgerWriter], tenant: str) -> TenantSuspended:
    """Refuses the tenant's calls, and all of its tokens except its auditors'."""
    writer.commit(by, lambda catalog: set_status(catalog, tenant, "suspended"))
    copies = (release.manifest for release in installed_from(writer.catalog, tenant))
    return TenantSuspended(suspended=tenant, installed=sorted(f"{copy.tenant}/{copy.label}" for copy in copies))


@router.post("/{tenant}/resume")
def resume(by: OperatorToken, writer: Inject[LedgerWriter], tenant: str) -> TenantResumed:
    """Ends a suspension."""
    # This raises for an unknown tenant, which `set_status` would take to be active already.
    writer.catalog.policy(tenant)
    writer.commit(by, lambda catalog: set_status(catalog, tenant, "active"))
    return TenantResumed(resumed=tenant)


@router.post("/{tenant}/remove")
def remove(by: OperatorToken, writer: Inject[LedgerWriter], purger: Inject[TenantPurger], tenant: str) -> TenantRemoved:
    """Removes a suspended tenant permanently. Repeat it until no call is open; then export the log, and purge."""
    writer.commit(by, lambda catalog: set_status(catalog, tenant, "removed"))
    return TenantRemoved(removed=tenant, open_calls=purger.open_calls(tenant))


@router.post("/{tenant}/purge")
def purge(
    by: OperatorToken, purger: Inject[TenantPurger], tenant: str, entries: Annotated[int, Body(embed=True)]
) -> TenantDataPurged:
    """Deletes a removed tenant's data. `entries` is the size of your export, which must cover its whole log."""
    purger.purge(by, tenant, entries)
    return TenantDataPurged(purged=tenant)
