"""Routes for tokens, publisher keys and base images."""

from fastapi import APIRouter

from skillcell.contract.admin import (
    Base,
    KeyInfo,
    KeyList,
    KeyRequest,
    NewToken,
    Site,
    TokenInfo,
    TokenList,
    TokenRequest,
)
from skillcell.contract.confirmations import Revoked
from skillcell.contract.names import SYSTEM
from skillcell.core.catalog.state import Catalog
from skillcell.core.settings import DispatcherSettings
from skillcell.dispatcher.admin import access
from skillcell.dispatcher.admin.releasing import Releaser
from skillcell.dispatcher.admin.writer import LedgerWriter
from skillcell.dispatcher.http.auth import AdminTenantOrSystem, AdminToken, OperatorToken
from skillcell.dispatcher.http.blocking import FairRoute
from skillcell.dispatcher.http.dependencies import Inject, Paging

router = APIRouter(prefix="/v1/admin", tags=["admin"], route_class=FairRoute)


@router.get("/site")
def site(by: AdminToken, catalog: Inject[Catalog], settings: Inject[DispatcherSettings]) -> Site:
    """What a publisher needs to know."""
    return Site.model_construct(
        registry_url=settings.registry_public_url or settings.registry_url,
        bases=dict(catalog.bases),
        tenants=[by.tenant] if by.tenant else sorted(catalog.policies),
    )


@router.post("/tokens")
def create_token(by: AdminToken, writer: Inject[LedgerWriter], request: TokenRequest) -> NewToken:
    """Makes a token. Its secret is shown this once, and only its hash is kept."""
    secret, token = access.create_token(writer, by, request)
    return NewToken.of(token, token=secret)


@router.get("/tokens")
def tokens(tenant: AdminTenantOrSystem, catalog: Inject[Catalog], paging: Paging) -> TokenList:
    """The tenant's tokens, without their secrets."""
    # Another thread may add a token meanwhile, so this goes through a copy.
    own = (token for token in list(catalog.tokens.values()) if (token.tenant or SYSTEM) == tenant)
    page, cursor = paging.select(own, lambda token: (token.id,))
    return TokenList(tokens=[TokenInfo.of(token) for token in page], next_cursor=cursor)


@router.post("/tokens/{token_id}/revoke")
def revoke_token(by: AdminToken, writer: Inject[LedgerWriter], token_id: str) -> Revoked:
    """Refuses the token from its next request on."""
    access.revoke_token(writer, by, token_id)
    return Revoked(revoked=token_id)


@router.post("/keys")
def trust_key(by: AdminToken, writer: Inject[LedgerWriter], request: KeyRequest) -> KeyInfo:
    """Trusts the releases that this key signs."""
    return KeyInfo.of(access.trust_key(writer, by, request))


@router.get("/keys")
def keys(tenant: AdminTenantOrSystem, catalog: Inject[Catalog], paging: Paging) -> KeyList:
    """The tenant's publisher keys, and the operator's."""
    page, cursor = paging.select(catalog.known_keys(tenant).values(), lambda key: (key.id,))
    return KeyList(keys=[KeyInfo.of(key) for key in page], next_cursor=cursor)


@router.post("/keys/{key_id}/revoke")
def revoke_key(by: AdminToken, tenant: AdminTenantOrSystem, writer: Inject[LedgerWriter], key_id: str) -> Revoked:
    """Stops the releases that this key signed. A revoked key cannot be trusted again."""
    access.revoke_key(writer, by, tenant, key_id)
    return Revoked(revoked=key_id)


@router.post("/bases")
def approve_base(by: OperatorToken, releaser: Inject[Releaser], base: Base) -> Base:
    """Lets skills be built on this image."""
    releaser.approve_base(by, base)
    return base
