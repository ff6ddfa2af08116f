"""The registry's token service: an admin reaches one tenant's images, and a worker only pulls."""

import hmac
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.security import HTTPBasic, HTTPBasicCredentials

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import quote
from skillcell.contract.names import SYSTEM
from skillcell.core.catalog.entries import Token, token_hash
from skillcell.core.events.types import RegistryAccessed
from skillcell.core.registry.tokens import WORKER_USER, parse_scopes
from skillcell.dispatcher.http.auth import Wired
from skillcell.dispatcher.identity import require_role

router = APIRouter(prefix="/v1/registry", tags=["admin"])


def _allowed(admin: Token | None, repository: str) -> set[str]:
    if admin is None:
        return {"pull"} if repository.startswith("skills/") else set()
    if admin.tenant is None or repository.startswith(f"skills/{admin.tenant}/"):
        return {"pull", "push"}
    return {"pull"} if repository.startswith("bases/") else set()


@router.get("/token")
def token(
    request: Request,
    parts: Wired,
    login: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())],
    scope: Annotated[list[str], Query(default_factory=list, max_length=16)],
) -> dict[str, str | int]:
    """Log in with any user name, and an admin's token as the password."""
    admin = None
    worker_password = parts.settings.worker_password.get_secret_value()
    if login.username != WORKER_USER or not hmac.compare_digest(login.password.encode(), worker_password.encode()):
        admin = request.state.token = parts.ledger.sync().authenticate(token_hash(login.password))
        require_role(admin, "admin")
    if parts.settings.external_registry_url:
        hint = "Set SKILLCELL_PUSH_USER and SKILLCELL_PUSH_PASSWORD to your own account there."
        raise SkillcellError("conflict", "This installation keeps its images in an external registry.", hint)
    asked = [(name, sorted(set(actions))) for name, actions in parse_scopes(scope)]
    access = [(name, sorted(_allowed(admin, name) & set(actions))) for name, actions in asked]
    if admin and (asked != access or any("push" in actions for _, actions in access)):
        accessed = RegistryAccessed(granted=quote(access), asked=quote(asked) if asked != access else None)
        parts.events.record(admin.tenant or SYSTEM, accessed, actor=admin.actor)
    issued = parts.issuer.issue(admin.actor if admin else WORKER_USER, access)
    return {"token": issued, "expires_in": limits.REGISTRY_TOKEN_S}
