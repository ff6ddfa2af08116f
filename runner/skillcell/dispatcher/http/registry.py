"""The route at which clients of the image registry log in."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.security import HTTPBasic, HTTPBasicCredentials

from skillcell.contract.service import RegistryToken
from skillcell.dispatcher.admin.registry_tokens import RegistryTokenService
from skillcell.dispatcher.http.auth import Authenticator
from skillcell.dispatcher.http.blocking import FairRoute, in_thread_with_token
from skillcell.dispatcher.http.dependencies import Inject
from skillcell.dispatcher.identity import Credentials, require_role

router = APIRouter(prefix="/v1/registry", tags=["admin"], route_class=FairRoute)


@router.get("/token")
async def token(
    request: Request,
    authenticator: Inject[Authenticator],
    tokens: Inject[RegistryTokenService],
    login: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())],
    scope: Annotated[list[str], Query(default_factory=list, max_length=16)],
) -> RegistryToken:
    """Log in with any user name, and an admin's token as the password."""
    admin = None
    if not tokens.is_worker(login.username, login.password):
        admin = await authenticator.authenticate(request, Credentials.of(login.password))
        require_role(admin, "admin")
    return await in_thread_with_token(tokens.issue, admin, scope)
