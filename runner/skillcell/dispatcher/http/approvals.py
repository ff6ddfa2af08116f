"""Routes for approvers."""

from fastapi import APIRouter

from skillcell.contract.approvals import ApprovalList, Decision
from skillcell.contract.confirmations import CallApproved, CallRejected
from skillcell.dispatcher.calls.approvals import Approvals
from skillcell.dispatcher.http.auth import AnyToken, ApproverTenant
from skillcell.dispatcher.http.blocking import FairRoute
from skillcell.dispatcher.http.dependencies import Inject, Paging

router = APIRouter(prefix="/v1/admin/approvals", tags=["admin"], route_class=FairRoute)


@router.get("")
def approvals(tenant: ApproverTenant, approvals: Inject[Approvals], paging: Paging) -> ApprovalList:
    """The calls that wait for an approver, oldest first."""
    return approvals.waiting(tenant, paging)


@router.post("/{call_id}")
def decide(
    by: AnyToken, tenant: ApproverTenant, approvals: Inject[Approvals], call_id: str, decision: Decision
) -> CallApproved | CallRejected:
    """Lets a held call run, or ends it."""
    approvals.decide(by, tenant, call_id, decision)
    return CallApproved(approved=call_id) if decision.approve else CallRejected(rejected=call_id)
