"""Routes by which tenants share releases."""

from typing import Annotated

from fastapi import APIRouter, Query

from skillcell.contract.confirmations import OfferMade, OfferWithdrawn, ReleaseInstalled
from skillcell.contract.releases import InstallRequest, OfferRequest
from skillcell.contract.sharing import OfferList
from skillcell.core.catalog.state import Catalog
from skillcell.dispatcher.admin import sharing
from skillcell.dispatcher.admin.writer import LedgerWriter
from skillcell.dispatcher.http.auth import AdminTenant, AdminToken
from skillcell.dispatcher.http.blocking import FairRoute
from skillcell.dispatcher.http.dependencies import Inject, Paging

router = APIRouter(prefix="/v1/admin", tags=["sharing"], route_class=FairRoute)


@router.put("/offers/{name}/{version}")
def offer(
    by: AdminToken, tenant: AdminTenant, writer: Inject[LedgerWriter], name: str, version: str, request: OfferRequest
) -> OfferMade:
    """Lets other tenants install a release."""
    writer.commit(by, lambda catalog: sharing.set_offer(catalog, tenant, name, version, request))
    return OfferMade(offered=f"{name}@{version}")


@router.delete("/offers/{name}/{version}")
def withdraw(
    by: AdminToken, tenant: AdminTenant, writer: Inject[LedgerWriter], name: str, version: str
) -> OfferWithdrawn:
    """Ends an offer. The tenants that have installed the release keep it."""
    writer.commit(by, lambda catalog: sharing.set_offer(catalog, tenant, name, version, None))
    return OfferWithdrawn(withdrawn=f"{name}@{version}")


@router.get("/offers")
def offers(
    tenant: AdminTenant, catalog: Inject[Catalog], paging: Paging, q: Annotated[str, Query(max_length=256)] = ""
) -> OfferList:
    """What this tenant can install, narrowed to the offers that have every word of `q`, and what it offers itself."""
    return sharing.list_offers(catalog, tenant, q, paging)


@router.post("/installs")
def install(
    by: AdminToken, tenant: AdminTenant, writer: Inject[LedgerWriter], request: InstallRequest
) -> ReleaseInstalled:
    """Installs an offered release. It then runs under this tenant's policy."""
    writer.commit(by, lambda catalog: sharing.install(catalog, tenant, request))
    return ReleaseInstalled(installed=f"{request.publisher}/{request.name}@{request.version}")
