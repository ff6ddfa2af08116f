"""Routes for secrets. None of them returns a value."""

from fastapi import APIRouter

from skillcell.contract.admin import SecretInfo, SecretList, SecretRequest
from skillcell.contract.confirmations import SecretDeleted
from skillcell.dispatcher.admin.secrets import SecretStore
from skillcell.dispatcher.http.auth import AdminTenant, AdminToken, ReviewerTenant
from skillcell.dispatcher.http.blocking import FairRoute
from skillcell.dispatcher.http.dependencies import Inject, Paging

router = APIRouter(prefix="/v1/admin/secrets", tags=["admin"], route_class=FairRoute)


@router.post("")
def put_secret(by: AdminToken, tenant: AdminTenant, secrets: Inject[SecretStore], request: SecretRequest) -> SecretInfo:
    """Sets or rotates a secret, from the next call on."""
    return secrets.put(by, tenant, request)


@router.get("")
def list_secrets(tenant: ReviewerTenant, secrets: Inject[SecretStore], paging: Paging) -> SecretList:
    """The names and hosts of the tenant's secrets."""
    return secrets.listing(tenant, paging)


@router.delete("/{domain}/{name}")
def delete_secret(
    by: AdminToken, tenant: AdminTenant, secrets: Inject[SecretStore], domain: str, name: str
) -> SecretDeleted:
    """Stops a secret's use from the next call on."""
    secrets.delete(by, tenant, domain, name)
    return SecretDeleted(deleted=name)
