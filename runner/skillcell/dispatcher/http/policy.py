"""Routes for policies."""

from typing import Annotated

from fastapi import APIRouter
from fastapi.exceptions import RequestValidationError
from pydantic import FailFast, SkipValidation, TypeAdapter, ValidationError

from skillcell.contract.admin import AccessAllowed, AccessDenied, AccessQuestion, PolicyDiff
from skillcell.contract.confirmations import PoliciesApplied
from skillcell.core.catalog import growth
from skillcell.core.catalog.entries import Token
from skillcell.core.catalog.state import Catalog
from skillcell.core.policy.model import Policy
from skillcell.dispatcher.admin import access
from skillcell.dispatcher.admin.policy_preview import PolicyPreview
from skillcell.dispatcher.admin.writer import LedgerWriter
from skillcell.dispatcher.http.auth import AdminToken, ReviewerTenant
from skillcell.dispatcher.http.blocking import FairRoute
from skillcell.dispatcher.http.dependencies import Inject

router = APIRouter(prefix="/v1/admin", tags=["admin"], route_class=FairRoute)
# FastAPI would validate them on the event loop, which takes long for a large policy. `_validated` does it instead.
Policies = Annotated[list[Policy], SkipValidation]
_POLICIES: TypeAdapter[list[Policy]] = TypeAdapter(Annotated[list[Policy], FailFast()])


def _validated(by: Token, catalog: Catalog, body: object) -> list[Policy]:
    if by.tenant and isinstance(body, list):
        for document in body:
            growth.check_before_validating(document, catalog.policy(by.tenant))
    try:
        return _POLICIES.validate_python(body)
    except ValidationError as error:
        raise RequestValidationError([one | {"loc": ("body", *one["loc"])} for one in error.errors()]) from None


@router.post("/policies")
def apply_policies(by: AdminToken, writer: Inject[LedgerWriter], policies: Policies) -> PoliciesApplied:
    """Replaces the policy of each of these tenants, or of none of them."""
    policies = _validated(by, writer.catalog, policies)
    changed = access.apply_policies(writer, by, policies)
    unchanged = [policy.tenant for policy in policies if policy.tenant not in changed]
    return PoliciesApplied(applied=changed, unchanged=unchanged)


@router.post("/policies/diff")
def diff_policies(
    by: AdminToken, preview: Inject[PolicyPreview], catalog: Inject[Catalog], policies: Policies
) -> PolicyDiff:
    """What applying these policies would change."""
    return preview.diff(by, _validated(by, catalog, policies))


# FastAPI would otherwise run today's validators on a policy that was stored under older rules.
@router.get("/policy", response_model=SkipValidation[Policy])
def policy(tenant: ReviewerTenant, catalog: Inject[Catalog]) -> Policy:
    """The tenant's policy, with its defaults filled in."""
    return catalog.policy(tenant)


@router.post("/policy/explain")
def explain(
    tenant: ReviewerTenant, preview: Inject[PolicyPreview], question: AccessQuestion
) -> AccessAllowed | AccessDenied:
    """Whether an agent may call a skill, and by which rule."""
    return preview.explain(tenant, question)
