"""Routes for load balancers and Prometheus."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST

from skillcell.contract.service import Healthy
from skillcell.core.catalog.state import Catalog
from skillcell.dispatcher.http.auth import AnyToken
from skillcell.dispatcher.http.blocking import FairRoute
from skillcell.dispatcher.http.dependencies import Inject
from skillcell.dispatcher.identity import require_role
from skillcell.dispatcher.monitoring.gauges import Gauges
from skillcell.dispatcher.monitoring.metrics import Metrics
from skillcell.dispatcher.monitoring.readiness import Readiness

router = APIRouter(tags=["health"], route_class=FairRoute)


@router.get("/healthz")
async def alive() -> Healthy:
    """Whether the dispatcher runs."""
    return Healthy(status="ok")


@router.get("/readyz")
async def ready(readiness: Inject[Readiness]) -> Healthy:
    """Whether a call could run now: Redis answers and has room, the ledger verifies and a worker is registered."""
    await readiness.check()
    return Healthy(status="ok")


@router.get(
    "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}}
)
def metrics(token: AnyToken, metrics: Inject[Metrics], gauges: Inject[Gauges], catalog: Inject[Catalog]) -> Response:
    """Metrics in Prometheus's text format. A tenant's token gets only that tenant's series."""
    require_role(token, "admin", "monitor")
    tenants = [token.tenant] if token.tenant else list(catalog.policies)
    return Response(metrics.text(gauges.read(tenants), token.tenant), media_type=CONTENT_TYPE_LATEST)
