"""Routes for those who tune search: traces, evaluation sets and overlaps."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel

from skillcell.contract.manifest import Manifest
from skillcell.contract.paging import PagedResponse
from skillcell.dispatcher.http.auth import AdminTenant, AdminToken, AnyToken, ReviewerTenant, admin_tenant, record_read
from skillcell.dispatcher.http.blocking import FairRoute
from skillcell.dispatcher.http.dependencies import Inject, Paging
from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.cases import Case
from skillcell.dispatcher.search.history import SearchHistory, Trace
from skillcell.dispatcher.search.service import SearchService

router = APIRouter(prefix="/v1/admin", tags=["search"], route_class=FairRoute)


class CaseList(BaseModel):
    """Recent requests, newest first, each with the skill that then succeeded."""

    cases: list[Case]


class CardList(PagedResponse):
    """What search knows of each current release."""

    skills: list[Card]


class OverlapWarnings(BaseModel):
    """How a description gets in the way of other skills."""

    warnings: list[str]


@router.get("/audit/traces/{trace_id}")
def trace(
    request: Request,
    by: AnyToken,
    tenant: ReviewerTenant,
    history: Inject[SearchHistory],
    trace_id: str,
    expected: Annotated[str | None, Query(max_length=64, description="The skill that would have been right.")] = None,
) -> Trace:
    """The searches and calls under one trace id. Only an admin sees the searches' queries, which are payloads."""
    with_queries = by.role == "admin"
    if with_queries:
        record_read(request, by, tenant)
    return history.trace(tenant, trace_id, expected, with_queries)


@router.get("/search/cases")
def cases(request: Request, by: AdminToken, tenant: AdminTenant, history: Inject[SearchHistory]) -> CaseList:
    """An evaluation set, made of recent searches that led to a successful call."""
    record_read(request, by, tenant)
    return CaseList(cases=history.cases(tenant))


@router.get("/search/catalog")
def catalog(tenant: AdminTenant, search: Inject[SearchService], paging: Paging) -> CardList:
    """What search knows of each current release."""
    page, cursor = paging.select(search.cards(tenant), lambda card: (card.name,))
    return CardList(skills=page, next_cursor=cursor)


@router.post("/search/overlaps")
def overlaps(request: Request, by: AdminToken, search: Inject[SearchService], manifest: Manifest) -> OverlapWarnings:
    """Whether this description would take other skills' queries, or says what theirs say."""
    admin_tenant(request, by, manifest.tenant)
    return OverlapWarnings(warnings=search.overlaps(manifest))
