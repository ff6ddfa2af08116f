"""Authenticates requests, and has the parameter types by which a route says who may use it.

Each type checks something and gives something:

    AnyToken                  any valid token          the token
    AdminToken                an admin or an operator  the token
    OperatorToken             an operator              the token
    AgentCaller               an agent, or an admin    the agent whose rights apply
                              who names one
    AdminTenant               an admin or an operator  the tenant that the request is about
    AdminTenantOrSystem       the same                 the same, or `_system` for an operator
    ApproverTenant            an approver              the tenant
    ReviewerTenant            an admin or an auditor   the tenant; an auditor's read is recorded in its log
    ReviewerTenantUnrecorded  the same                 the tenant; for figures that a page polls
    ReviewerTenantOrSystem    the same                 as ReviewerTenant; an operator may also name `_system`
                                                       or a removed tenant

New calls and plans use none of these. They pass their `credentials_of` to `calls/intake.py`, which saves a round trip
to Redis by checking them in the same step that queues the call.
"""

import time
from functools import partial
from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.security import HTTPBearer

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import shorten
from skillcell.contract.names import SYSTEM
from skillcell.core.catalog.entries import Token
from skillcell.core.catalog.state import Catalog
from skillcell.core.events.types import AuditRead
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.policy import rules
from skillcell.dispatcher.http.blocking import threaded
from skillcell.dispatcher.http.dependencies import lookup
from skillcell.dispatcher.identity import Caller, Credentials, caller_of, require_operator, require_role
from skillcell.dispatcher.traffic.event_budget import BudgetedEvents
from skillcell.dispatcher.traffic.exchange import CURRENT_EXCHANGE
from skillcell.dispatcher.work.own_thread import LedgerSync
from skillcell.dispatcher.work.spaced_run import SpacedRun

# The key in a request's ASGI scope under which the console puts the hash of its session's token.
SESSION_TOKEN = "skillcell.session_token"
# Routes depend on it only so that OpenAPI shows that they take a bearer token.
_BEARER_SCHEME = HTTPBearer(auto_error=False, scheme_name="bearer")
# A request that has waited longer than this since it was authenticated reads the ledger again before it acts.
_SYNC_AGAIN_AFTER_S = 0.05


def credentials_of(request: Request) -> Credentials:
    acting_as = request.headers.get("skillcell-agent", "")
    if hashed := request.scope.get(SESSION_TOKEN):
        return Credentials(hashed, acting_as)
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return Credentials.of(token.strip() if scheme.lower() == "bearer" else "", acting_as)


class Authenticator:
    """Turns credentials into a token, for the routes, the console, the MCP endpoint and the registry's login."""

    def __init__(self, ledger: Ledger, ledger_sync: LedgerSync) -> None:
        self._ledger, self._ledger_sync = ledger, ledger_sync
        self._sync_for_strangers = SpacedRun(ledger_sync, limits.STRANGERS_READ_EVERY_S)

    async def identify(self, request: Request, credentials: Credentials | None = None) -> Token:
        """Accepts a token from memory, and refuses one only on the current ledger, which may have just got it."""
        credentials = credentials or credentials_of(request)
        try:
            return self._from_memory(request, credentials)
        except SkillcellError:
            if credentials.hashed is None:
                raise
        await self._sync_for_strangers()
        return self._from_memory(request, credentials)

    async def authenticate(self, request: Request, credentials: Credentials | None = None) -> Token:
        """Also accepts a token only on the current ledger, so that a revocation holds from the next request on."""
        credentials = credentials or credentials_of(request)
        await self.identify(request, credentials)
        synced_at = time.monotonic()
        await self._ledger_sync()
        token = self._from_memory(request, credentials)
        if exchange := CURRENT_EXCHANGE.get(None):
            exchange.confirm_token = partial(self._confirm, credentials, synced_at)
        return token

    def _confirm(self, credentials: Credentials, synced_at: float) -> None:
        if time.monotonic() - synced_at > _SYNC_AGAIN_AFTER_S:
            self._ledger.sync()
        self._ledger.catalog.authenticate(credentials.hashed)

    def _from_memory(self, request: Request, credentials: Credentials) -> Token:
        token = self._ledger.catalog.authenticate(credentials.hashed)
        # If the request is refused later, `errors.py` audits that under this token's name.
        request.state.token = token
        return token


async def _any_token(request: Request, _: Annotated[object, Depends(_BEARER_SCHEME)]) -> Token:
    return await lookup(request, Authenticator).authenticate(request)


AnyToken = Annotated[Token, Depends(_any_token)]
TenantQuery = Annotated[str | None, Query(alias="tenant", max_length=64)]


def agent_caller(request: Request, token: Token) -> Caller:
    """An agent's token stays valid after the agent is taken out of the policy, so the policy is checked too."""
    catalog = lookup(request, Catalog)
    caller = caller_of(catalog, token, credentials_of(request).acting_as)
    rules.member(catalog.policy(caller.tenant), caller.agent)
    return caller


def admin_tenant(request: Request, admin: Token, named: str | None) -> str:
    """Checks that the admin reaches the tenant. A route calls it itself if the tenant is named in the body."""
    tenant = lookup(request, Catalog).tenant_for(admin, named)
    # If an operator's request is refused later, `errors.py` audits that in this tenant's log.
    request.state.tenant = tenant
    return tenant


def record_read(request: Request, token: Token, tenant: str) -> None:
    """Call it before reading, so that nothing is read that the audit log does not show. It blocks."""
    line = shorten(f"{request.method} {request.scope['path']}?{request.url.query}".removesuffix("?"), 1000)
    escaped = ascii(line)[1:-1]
    lookup(request, BudgetedEvents).record(tenant, AuditRead(request=escaped), actor=token.actor, token_id=token.id)


def reviewer_tenant(request: Request, token: AnyToken, named: TenantQuery = None) -> str:
    """It blocks."""
    require_role(token, "admin", "auditor")
    tenant = lookup(request, Catalog).tenant_for(token, named)
    if token.role == "auditor":
        record_read(request, token, tenant)
    return tenant


async def _agent_caller(request: Request, token: AnyToken) -> Caller:
    return agent_caller(request, token)


async def _admin_token(token: AnyToken) -> Token:
    require_role(token, "admin")
    return token


async def _operator_token(token: AnyToken) -> Token:
    require_operator(token)
    return token


AgentCaller = Annotated[Caller, Depends(_agent_caller)]
AdminToken = Annotated[Token, Depends(_admin_token)]
OperatorToken = Annotated[Token, Depends(_operator_token)]


async def _admin_tenant(request: Request, admin: AdminToken, named: TenantQuery = None) -> str:
    return admin_tenant(request, admin, named)


async def _admin_tenant_or_system(request: Request, admin: AdminToken, named: TenantQuery = None) -> str:
    return lookup(request, Catalog).tenant_for(admin, named, system=True)


async def _approver_tenant(request: Request, token: AnyToken, named: TenantQuery = None) -> str:
    require_role(token, "approver")
    return lookup(request, Catalog).tenant_for(token, named)


async def _reviewer_tenant_unrecorded(request: Request, token: AnyToken, named: TenantQuery = None) -> str:
    require_role(token, "admin", "auditor")
    return lookup(request, Catalog).tenant_for(token, named)


def _reviewer_tenant_or_system(request: Request, token: AnyToken, named: TenantQuery = None) -> str:
    if named and token.is_operator:
        # A removed tenant's log must still be readable for its final export.
        removed = lookup(request, Catalog).tenant_status.get(named) == "removed"
        if named == SYSTEM or removed:
            return named
    return reviewer_tenant(request, token, named)


AdminTenant = Annotated[str, Depends(_admin_tenant)]
AdminTenantOrSystem = Annotated[str, Depends(_admin_tenant_or_system)]
ApproverTenant = Annotated[str, Depends(_approver_tenant)]
ReviewerTenant = Annotated[str, Depends(threaded(reviewer_tenant))]
ReviewerTenantUnrecorded = Annotated[str, Depends(_reviewer_tenant_unrecorded)]
ReviewerTenantOrSystem = Annotated[str, Depends(threaded(_reviewer_tenant_or_system))]
