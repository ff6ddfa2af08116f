"""Routes by which tenants share releases."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from skillcell.contract.releases import InstallRequest, OfferRequest
from skillcell.core.catalog.groups import ReleaseGroup
from skillcell.dispatcher.admin import sharing
from skillcell.dispatcher.http.auth import Admin, Tenant, Wired

router = APIRouter(prefix="/v1/admin", tags=["sharing"])


@router.put("/offers/{name}/{version}")
def offer(parts: Wired, by: Admin, tenant: Tenant, name: str, version: str, request: OfferRequest) -> dict[str, str]:
    parts.writer.commit(by, lambda now: sharing.offer(now, ReleaseGroup.named(now, tenant, name), version, request))
    return {"offered": f"{name}@{version}"}


@router.delete("/offers/{name}/{version}")
def withdraw(parts: Wired, by: Admin, tenant: Tenant, name: str, version: str) -> dict[str, str]:
    """Those who have installed it keep it."""
    parts.writer.commit(by, lambda now: sharing.offer(now, ReleaseGroup.named(now, tenant, name), version, None))
    return {"withdrawn": f"{name}@{version}"}


@router.get("/offers")
def offers(parts: Wired, tenant: Tenant, q: Annotated[str, Query(max_length=256)] = "") -> dict[str, list[Any]]:
    """What this tenant can install, and what it offers itself."""
    catalog = parts.ledger.catalog
    return {"offers": list(sharing.found(catalog, tenant, q)), "own": list(catalog.offers.get(tenant, {}).values())}


@router.post("/installs")
def install(parts: Wired, by: Admin, tenant: Tenant, request: InstallRequest) -> dict[str, str]:
    parts.writer.commit(by, lambda now: sharing.install(now, tenant, request))
    return {"installed": f"{request.publisher}/{request.name}@{request.version}"}
