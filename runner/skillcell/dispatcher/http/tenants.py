"""Routes by which the operator suspends and removes tenants."""

from typing import Annotated, Any

from fastapi import APIRouter, Body

from skillcell.dispatcher.admin.tenants import installed_from, set_status
from skillcell.dispatcher.http.auth import Operator, Wired

router = APIRouter(prefix="/v1/admin/tenants", tags=["tenants"])


@router.get("")
def tenants(parts: Wired, by: Operator) -> dict[str, dict[str, str]]:
    catalog = parts.ledger.catalog
    return {"tenants": dict(sorted((dict.fromkeys(catalog.policies, "active") | catalog.tenant_status).items()))}


@router.post("/{tenant}/suspend")
def suspend(parts: Wired, by: Operator, tenant: str) -> dict[str, Any]:
    """Refuses its calls and its tokens, but for its auditors'. Lists the installs that a removal would revoke."""
    parts.writer.commit(by, lambda now: set_status(now, tenant, "suspended"))
    copies = (one.manifest for one in installed_from(parts.ledger.catalog, tenant))
    return {"suspended": tenant, "installed": sorted(f"{one.tenant}/{one.name}@{one.version}" for one in copies)}


@router.post("/{tenant}/resume")
def resume(parts: Wired, by: Operator, tenant: str) -> dict[str, str]:
    parts.ledger.catalog.policy(tenant)
    parts.writer.commit(by, lambda now: set_status(now, tenant, "active"))
    return {"resumed": tenant}


@router.post("/{tenant}/remove")
def remove(parts: Wired, by: Operator, tenant: str) -> dict[str, Any]:
    """Final, and only of a suspended tenant. Repeat it until no call is open; then export the log, and purge."""
    parts.writer.commit(by, lambda now: set_status(now, tenant, "removed"))
    return {"removed": tenant, "open_calls": parts.purging.open_calls(tenant)}


@router.post("/{tenant}/purge")
def purge(parts: Wired, by: Operator, tenant: str, entries: Annotated[int, Body(embed=True)]) -> dict[str, str]:
    """Deletes a removed tenant's data, if `entries`, the size of the export that you hold, is all of its log."""
    parts.purging.purge(by, tenant, entries)
    return {"purged": tenant}
