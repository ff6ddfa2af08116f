"""Routes for admins."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response

from skillcell.catalog.entries import PublisherKey, Release, Token
from skillcell.contract.admin import Base, ImageRef, KeyRequest, Site, TokenRequest, TrialRequest
from skillcell.contract.manifest import Manifest
from skillcell.contract.names import SYSTEM
from skillcell.dispatch import access
from skillcell.dispatch.releasing import check_publishable
from skillcell.server.auth import Admin, Operator, Scope, Tenant, Wired
from skillcell.server.calls import respond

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
    secret, token = access.create_token(parts.acts, by, request)
    return {"token": secret, **token.model_dump(mode="json")}


@router.get("/tokens")
def tokens(parts: Wired, tenant: Scope) -> dict[str, list[Token]]:
    return {
        "tokens": [token for token in list(parts.ledger.catalog.tokens.values()) if (token.tenant or SYSTEM) == tenant]
    }


@router.post("/tokens/{token_id}/revoke")
def revoke_token(parts: Wired, by: Admin, token_id: str) -> dict[str, str]:
    access.revoke_token(parts.acts, by, token_id)
    return {"revoked": token_id}


@router.post("/keys")
def trust_key(parts: Wired, by: Admin, request: KeyRequest) -> PublisherKey:
    return access.trust_key(parts.acts, by, request)


@router.get("/keys")
def keys(parts: Wired, tenant: Scope) -> dict[str, list[PublisherKey]]:
    """The tenant's publisher keys, and the operator's."""
    return {"keys": list(parts.ledger.catalog.known_keys(tenant).values())}


@router.post("/keys/{key_id}/revoke")
def revoke_key(parts: Wired, by: Admin, tenant: Scope, key_id: str) -> dict[str, str]:
    access.revoke_key(parts.acts, by, tenant, key_id)
    return {"revoked": key_id}


@router.post("/bases")
def approve_base(parts: Wired, by: Operator, base: Base) -> Base:
    parts.releasing.approve_base(by, base)
    return base


@router.get("/releases")
def releases(parts: Wired, tenant: Tenant, name: str | None = None) -> dict[str, list[Release]]:
    """Each skill's releases, newest first."""
    skills = parts.ledger.catalog.skills.get(tenant, {})
    names = sorted(skills) if name is None else [name] * (name in skills)
    return {"releases": [release for one in names for release in skills[one].newest_first()]}


@router.post("/releases/check")
def check_release(request: Request, parts: Wired, by: Admin, manifest: Manifest) -> dict[str, bool]:
    """Whether a release with this manifest would be accepted."""
    request.state.tenant = parts.ledger.catalog.tenant_for(by, manifest.tenant)
    check_publishable(parts.ledger.catalog, manifest)
    return {"ok": True}


@router.post("/releases")
def publish(request: Request, parts: Wired, by: Admin, ref: ImageRef) -> ImageRef:
    """Makes a signed image in the registry callable."""
    request.state.tenant = parts.ledger.catalog.tenant_for(by, ref.tenant)
    parts.releasing.publish(by, ref)
    return ref


@router.post("/releases/{name}/{version}/revoke")
def revoke(parts: Wired, by: Admin, tenant: Tenant, name: str, version: str) -> dict[str, str]:
    parts.releasing.revoke(by, tenant, name, version)
    return {"revoked": f"{name}@{version}"}


@router.post("/releases/{name}/{version}/promote")
def promote(parts: Wired, by: Admin, tenant: Tenant, name: str, version: str) -> dict[str, str]:
    """Moves calls that name no version to this release's major version."""
    parts.releasing.promote(by, tenant, name, version)
    return {"promoted": f"{name}@{version}"}


@router.post("/candidates")
async def try_candidate(parts: Wired, by: Admin, trial: TrialRequest) -> Response:
    """Runs a signed candidate in a cell, for its publisher."""
    release = await asyncio.to_thread(parts.releasing.candidate, by, trial.image)
    return respond(await parts.dispatcher.try_candidate(by, release, trial.case))
