"""Routes for tokens, keys and bases."""

from typing import Any

from fastapi import APIRouter

from skillcell.contract.admin import Base, KeyRequest, Site, TokenRequest
from skillcell.contract.names import SYSTEM
from skillcell.core.catalog.entries import PublisherKey, Token
from skillcell.dispatcher.admin import access
from skillcell.dispatcher.http.auth import Admin, Operator, Scope, Wired

router = APIRouter(prefix="/v1/admin", tags=["admin"])


@router.get("/site")
def site(parts: Wired, by: Admin) -> Site:
    """What a publisher needs to know."""
    catalog, settings = parts.ledger.catalog, parts.settings
    return Site(
        registry_url=settings.registry_public_url or settings.registry_url,
        bases=dict(catalog.bases),
        tenants=[by.tenant] if by.tenant else sorted(catalog.policies),
    )


@router.post("/tokens")
def create_token(parts: Wired, by: Admin, request: TokenRequest) -> dict[str, Any]:
    """The token is shown this once. Only its hash is kept."""
    secret, token = access.create_token(parts.writer, by, request)
    return {"token": secret, **token.model_dump(mode="json")}


@router.get("/tokens")
def tokens(parts: Wired, tenant: Scope) -> dict[str, list[Token]]:
    return {
        "tokens": [token for token in list(parts.ledger.catalog.tokens.values()) if (token.tenant or SYSTEM) == tenant]
    }


@router.post("/tokens/{token_id}/revoke")
def revoke_token(parts: Wired, by: Admin, token_id: str) -> dict[str, str]:
    access.revoke_token(parts.writer, by, token_id)
    return {"revoked": token_id}


@router.post("/keys")
def trust_key(parts: Wired, by: Admin, request: KeyRequest) -> PublisherKey:
    return access.trust_key(parts.writer, by, request)


@router.get("/keys")
def keys(parts: Wired, tenant: Scope) -> dict[str, list[PublisherKey]]:
    """The tenant's publisher keys, and the operator's."""
    return {"keys": list(parts.ledger.catalog.known_keys(tenant).values())}


@router.post("/keys/{key_id}/revoke")
def revoke_key(parts: Wired, by: Admin, tenant: Scope, key_id: str) -> dict[str, str]:
    access.revoke_key(parts.writer, by, tenant, key_id)
    return {"revoked": key_id}


@router.post("/bases")
def approve_base(parts: Wired, by: Operator, base: Base) -> Base:
    parts.releasing.approve_base(by, base)
    return base
