"""Routes for usage and chargeback."""

from datetime import date
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request

from skillcell.dispatcher.audit import usage
from skillcell.dispatcher.http.auth import Anyone, Named, Reviewed, Watched, Wired, reviewed
from skillcell.dispatcher.http.csv_export import csv_response

router = APIRouter(prefix="/v1/admin/usage", tags=["usage"])
Day = Annotated[date | None, Query(description="A day in UTC, which is included.")]


@router.get("")
def report(
    request: Request,
    parts: Wired,
    token: Anyone,
    by: Annotated[list[usage.Group], Query(default_factory=lambda: ["tenant", "agent", "skill", "version"])],
    tenant: Named = None,
    since: Day = None,
    until: Day = None,
    format: Literal["json", "csv"] = "json",
) -> Any:
    """Calls that have ended. An operator who names no tenant gets them all."""
    scope = None if token.is_operator and tenant is None else reviewed(request, parts, token, tenant)
    parts.appender.flush(scope)
    groups = list(dict.fromkeys(by))
    rows = usage.report(parts.audit.engine, scope, groups, since, until)
    return csv_response([*groups, *usage.FIGURES], rows) if format == "csv" else {"usage": rows}


@router.get("/overview")
def overview(parts: Wired, tenant: Watched, minutes: Annotated[int, Query(ge=1, le=10_080)] = 60) -> dict[str, Any]:
    """Calls, errors, latency and the queue's depth over time, and the queue as it is now."""
    queued, running = parts.queue_stats.depth(tenant)
    return usage.timeline(parts.audit.engine, tenant, minutes) | {"queued": queued, "running": running}


@router.get("/idle")
def idle(parts: Wired, tenant: Reviewed, since: Day = None, until: Day = None) -> dict[str, list[Any]]:
    """The skills in use that nobody called, and those whose every call failed."""
    parts.appender.flush(tenant)
    called = {row["skill"]: row for row in usage.report(parts.audit.engine, tenant, ["skill"], since, until)}
    skills = sorted(parts.ledger.catalog.skills.get(tenant, {}).items())
    names = [name for name, skill in skills if any(one.live or one.stage == "sandbox" for one in skill.newest_first())]
    return {
        "never_called": [name for name in names if name not in called],
        "always_failing": [row for name in names if (row := called.get(name)) and row["errors"] == row["calls"]],
    }
