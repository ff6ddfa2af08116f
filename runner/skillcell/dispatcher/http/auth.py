"""Who is asking, as dependencies of routes."""

import asyncio
from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.security import HTTPBearer

from skillcell.contract.errors import shorten
from skillcell.contract.names import SYSTEM
from skillcell.core.catalog.entries import Token
from skillcell.core.events.types import AuditRead
from skillcell.core.policy import rules
from skillcell.dispatcher.identity import Caller, Credentials, caller_of, require_operator, require_role
from skillcell.dispatcher.services import Services

# Where the console puts the hash of a session's token, in the request's scope.
SESSION_TOKEN = "skillcell.session_token"
_bearer = HTTPBearer(auto_error=False, scheme_name="bearer")


def credentials(request: Request) -> Credentials:
    acting_as = request.headers.get("skillcell-agent", "")
    if hashed := request.scope.get(SESSION_TOKEN):
        return Credentials(hashed, acting_as)
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return Credentials.of(token.strip() if scheme.lower() == "bearer" else "", acting_as)


async def _parts(request: Request) -> Services:
    parts: Services = request.app.state.parts
    return parts


Wired = Annotated[Services, Depends(_parts)]


async def authenticate(request: Request, parts: Wired, _: Annotated[object, Depends(_bearer)] = None) -> Token:
    await asyncio.to_thread(parts.ledger.sync)
    # Kept on the request, so that a refusal is audited under its name.
    token = request.state.token = parts.ledger.catalog.authenticate(credentials(request).hashed)
    return token


Anyone = Annotated[Token, Depends(authenticate)]


def known_agent(request: Request, parts: Services, token: Token) -> Caller:
    """A token outlives its agent's place in the policy."""
    caller = caller_of(parts.ledger.catalog, token, credentials(request).acting_as)
    rules.member(parts.ledger.catalog.policy(caller.tenant), caller.agent)
    return caller


async def _agent(request: Request, parts: Wired, token: Anyone) -> Caller:
    return known_agent(request, parts, token)


async def _admin(token: Anyone) -> Token:
    require_role(token, "admin")
    return token


async def _operator(token: Anyone) -> Token:
    require_operator(token)
    return token


Agent = Annotated[Caller, Depends(_agent)]
Admin = Annotated[Token, Depends(_admin)]
Operator = Annotated[Token, Depends(_operator)]
Named = Annotated[str | None, Query(alias="tenant", max_length=64)]


async def _tenant(request: Request, parts: Wired, token: Admin, tenant: Named = None) -> str:
    found = request.state.tenant = parts.ledger.catalog.tenant_for(token, tenant)
    return found


async def _scope(parts: Wired, token: Admin, tenant: Named = None) -> str:
    return parts.ledger.catalog.tenant_for(token, tenant, system=True)


def note_read(request: Request, parts: Services, token: Token, tenant: str) -> None:
    """Written before the reading, so that nothing is read that the log does not show."""
    asked = shorten(f"{request.method} {request.scope['path']}?{request.url.query}".removesuffix("?"), 1000)
    parts.events.record(tenant, AuditRead(request=ascii(asked)[1:-1]), actor=token.actor, token_id=token.id)


async def _watched(parts: Wired, token: Anyone, tenant: Named = None) -> str:
    require_role(token, "admin", "auditor")
    return parts.ledger.catalog.tenant_for(token, tenant)


def reviewed(request: Request, parts: Wired, token: Anyone, tenant: Named = None) -> str:
    require_role(token, "admin", "auditor")
    found = parts.ledger.catalog.tenant_for(token, tenant)
    if token.role == "auditor":
        note_read(request, parts, token, found)
    return found


def _audited(request: Request, parts: Wired, token: Anyone, tenant: Named = None) -> str:
    """The operator also reads the system's log, and a removed tenant's for its final export."""
    if (
        tenant
        and token.is_operator
        and (tenant == SYSTEM or parts.ledger.catalog.tenant_status.get(tenant) == "removed")
    ):
        return tenant
    return reviewed(request, parts, token, tenant)


async def _approving(parts: Wired, token: Anyone, tenant: Named = None) -> str:
    require_role(token, "approver")
    return parts.ledger.catalog.tenant_for(token, tenant)


# The tenant that an admin works on. A scope may also be the system, for an operator.
Tenant = Annotated[str, Depends(_tenant)]
Scope = Annotated[str, Depends(_scope)]
Audited = Annotated[str, Depends(_audited)]
Reviewed = Annotated[str, Depends(reviewed)]
# For figures that are polled, and so not audited.
Watched = Annotated[str, Depends(_watched)]
Approving = Annotated[str, Depends(_approving)]
