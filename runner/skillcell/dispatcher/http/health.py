"""Routes for whatever watches the service."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST
from prometheus_client.core import GaugeMetricFamily as Gauge

from skillcell.contract import SkillcellError
from skillcell.dispatcher.http.auth import Anyone, Wired
from skillcell.dispatcher.identity import require_role

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz")
def ready(parts: Wired) -> dict[str, str]:
    """Whether a call could run now: Redis answers, the trust data is sound and a worker is registered."""
    parts.health.check()
    parts.ledger.sync()
    if not parts.queue_stats.worker_slots():
        raise SkillcellError("unavailable", "No worker is registered.", "Start one, or see its log.")
    return {"status": "ok"}


@router.get("/metrics")
def metrics(parts: Wired, token: Anyone) -> Response:
    """For Prometheus. A tenant's token gets that tenant's series."""
    require_role(token, "admin", "monitor")
    queued = Gauge("skillcell_queued_calls", "Calls that wait for a worker.", labels=["tenant"])
    running = Gauge("skillcell_running_calls", "Calls that have one.", labels=["tenant"])
    for tenant in [token.tenant] if token.tenant else list(parts.ledger.catalog.policies):
        for gauge, count in zip((queued, running), parts.queue_stats.depth(tenant), strict=True):
            gauge.add_metric([tenant], count)
    shared = (
        Gauge("skillcell_worker_slots", "Slots of registered workers.", parts.queue_stats.worker_slots()),
        Gauge(
            "skillcell_unsealed_events", "Audit events that are not in the log yet.", parts.queue_stats.pending_events()
        ),
    )
    return Response(parts.metrics.text([queued, running, *shared], token.tenant), media_type=CONTENT_TYPE_LATEST)
