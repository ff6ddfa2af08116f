"""Routes for those who tune search: traces, evaluation sets and overlaps."""

from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import quote
from skillcell.contract.manifest import Manifest
from skillcell.contract.names import ID
from skillcell.dispatcher.audit import traces
from skillcell.dispatcher.http.auth import Admin, Anyone, Reviewed, Tenant, Wired, note_read
from skillcell.dispatcher.search import decisions
from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.cases import Case

router = APIRouter(prefix="/v1/admin", tags=["search"])


class Explained(decisions.TraceStep):
    finding: decisions.ChoiceDiagnosis


class Trace(BaseModel):
    trace_id: str
    steps: list[Explained]


@router.get("/audit/traces/{trace_id}")
def trace(
    request: Request,
    parts: Wired,
    by: Anyone,
    tenant: Reviewed,
    trace_id: str,
    expected: Annotated[str | None, Query(max_length=64, description="The skill that would have been right.")] = None,
) -> Trace:
    """The searches and calls under one trace id. Only an admin sees the requests, which are payloads."""
    parts.appender.flush(tenant)
    if cipher := parts.cipher if by.role == "admin" else None:
        note_read(request, parts, by, tenant)
    steps = decisions.steps(traces.read(parts.audit.engine, cipher, tenant, trace_id)) if ID.match(trace_id) else []
    if not steps:
        hint = "A search returns its `trace_id`, and `skillcell audit list --json` shows it."
        raise SkillcellError("not_found", f"Tenant {tenant} has no trace {quote(trace_id)}.", hint)
    for shown in (one for step in steps for one in step.candidates):
        if release := parts.ledger.catalog.release(tenant, shown.name, shown.version):
            shown.description = Card.of(release.manifest).purpose
    explained = [Explained(**dict(step), finding=decisions.diagnose(step, expected)) for step in steps]
    return Trace(trace_id=trace_id, steps=explained)


@router.get("/search/cases")
def cases(request: Request, parts: Wired, by: Admin, tenant: Tenant) -> dict[str, list[Case]]:
    """Recorded requests, newest first, each with the skill that then succeeded."""
    parts.appender.flush(tenant)
    note_read(request, parts, by, tenant)
    recorded = traces.recent(parts.audit.engine, parts.cipher, tenant)
    found = dict.fromkeys(case for events in recorded for case in decisions.cases(decisions.steps(events)))
    return {"cases": list(islice(found, limits.TRACED_CASES))}


@router.get("/search/catalog")
def catalog(parts: Wired, tenant: Tenant) -> dict[str, list[Card]]:
    """What search knows of each current release."""
    return {"skills": parts.search.cards(tenant)}


@router.post("/search/overlaps")
def overlaps(request: Request, parts: Wired, by: Admin, manifest: Manifest) -> dict[str, list[str]]:
    """Whether this description takes other skills' queries, or says what theirs say."""
    request.state.tenant = parts.ledger.catalog.tenant_for(by, manifest.tenant)
    return {"warnings": parts.search.overlaps(manifest)}
