"""Routes for load balancers and Prometheus."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST

from skillcell.contract import SkillcellError
from skillcell.contract.service import Healthy
from skillcell.core.catalog.state import Catalog
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.queue.stats import QueueStats
from skillcell.core.redis_store.health import RedisHealth
from skillcell.dispatcher.http.auth import AnyToken
from skillcell.dispatcher.http.dependencies import Inject
from skillcell.dispatcher.identity import require_role
from skillcell.dispatcher.monitoring.gauges import queue_gauges
from skillcell.dispatcher.monitoring.metrics import Metrics

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> Healthy:
    """Whether the dispatcher runs."""
    return Healthy(status="ok")


@router.get("/readyz")
def ready(redis_health: Inject[RedisHealth], ledger: Inject[Ledger], queue: Inject[QueueStats]) -> Healthy:
    """Whether a call could run now: Redis answers, the ledger verifies and a worker is registered."""
    redis_health.check()
    ledger.sync()
    if not queue.worker_slots():
        raise SkillcellError("unavailable", "No worker is registered.", "Start one, or see its log.")
    return Healthy(status="ok")


@router.get(
    "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}}
)
def metrics(token: AnyToken, metrics: Inject[Metrics], queue: Inject[QueueStats], catalog: Inject[Catalog]) -> Response:
    """Metrics in Prometheus's text format. A tenant's token gets only that tenant's series."""
    require_role(token, "admin", "monitor")
    tenants = [token.tenant] if token.tenant else list(catalog.policies)
    return Response(metrics.text(queue_gauges(queue, tenants), token.tenant), media_type=CONTENT_TYPE_LATEST)
