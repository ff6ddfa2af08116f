"""Routes for usage and chargeback."""

from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from skillcell.contract import SkillcellError
from skillcell.contract.usage import IdleSkills, Overview, UsageGroup, UsageReport
from skillcell.dispatcher.audit.usage import FIGURES, UsageReporter
from skillcell.dispatcher.http.auth import (
    AnyToken,
    ReviewerTenant,
    ReviewerTenantUnrecorded,
    TenantQuery,
    reviewer_tenant,
)
from skillcell.dispatcher.http.blocking import FairRoute
from skillcell.dispatcher.http.csv_export import csv_response
from skillcell.dispatcher.http.dependencies import Inject, Paging
from skillcell.dispatcher.http.responses import CSV_CONTENT

router = APIRouter(prefix="/v1/admin/usage", tags=["usage"], route_class=FairRoute)
Day = Annotated[date | None, Query(description="A day in UTC, which is included.")]
_MINUTES_IN_A_WEEK = 7 * 24 * 60


@router.get("", response_model=UsageReport, responses={200: {"content": CSV_CONTENT}})
def report(
    request: Request,
    token: AnyToken,
    usage: Inject[UsageReporter],
    paging: Paging,
    by: Annotated[list[UsageGroup], Query(default_factory=lambda: ["tenant", "agent", "skill", "version"])],
    named: TenantQuery = None,
    since: Day = None,
    until: Day = None,
    format: Literal["json", "csv"] = "json",
) -> UsageReport | Response:
    """Totals of the calls that have ended. An operator who names no tenant gets those of every tenant."""
    tenant = None if token.is_operator and named is None else reviewer_tenant(request, token, named)
    if format == "csv" and not paging.whole:
        raise SkillcellError("invalid_request", "CSV has no pages.", "Leave out `limit` and `cursor`, or ask for JSON.")
    groups = list(dict.fromkeys(by))
    found = usage.report(tenant, groups, since, until, paging)
    return csv_response([*groups, *FIGURES], found.usage) if format == "csv" else found


@router.get("/overview")
def overview(
    tenant: ReviewerTenantUnrecorded,
    usage: Inject[UsageReporter],
    minutes: Annotated[int, Query(ge=1, le=_MINUTES_IN_A_WEEK)] = 60,
) -> Overview:
    """Calls, errors, latency and the queue's depth over time, and the queue as it is now."""
    return usage.overview(tenant, minutes)


@router.get("/idle")
def idle(
    tenant: ReviewerTenant, usage: Inject[UsageReporter], paging: Paging, since: Day = None, until: Day = None
) -> IdleSkills:
    """The skills in use that nobody called, and those whose every call failed."""
    return usage.idle_skills(tenant, since, until, paging)
