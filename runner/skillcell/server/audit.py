"""Routes for reviewers."""

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from skillcell.server.auth import Audited, Wired

router = APIRouter(prefix="/v1/admin/audit", tags=["audit"])

_JSON_LINES = "application/jsonl"


@router.get("/events")
def events(parts: Wired, tenant: Audited, call_id: str | None = None) -> StreamingResponse:
    """One event a line, oldest first."""
    parts.sealer.seal(tenant)
    pages = ("".join(f"{leaf}\n" for _, leaf in page) for page in parts.audit.leaves(tenant, call_id))
    return StreamingResponse(pages, media_type=_JSON_LINES)


@router.get("/export")
def export(parts: Wired, tenant: Audited) -> StreamingResponse:
    """The whole log with its checkpoints, which verifies offline."""
    parts.sealer.seal(tenant)
    return StreamingResponse(parts.audit.export(tenant), media_type=_JSON_LINES)


@router.get("/key")
def key(parts: Wired, tenant: Audited) -> dict[str, str]:
    """The public key that verifies this tenant's checkpoints."""
    return {"key": str(parts.audit.signer(tenant).verifier)}
