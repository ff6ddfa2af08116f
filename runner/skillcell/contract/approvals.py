"""What approvers are shown, and what they send."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field, StrictBool

from skillcell.contract.paging import PagedResponse
from skillcell.contract.strict import Strict


class HeldFile(BaseModel):
    """An input file of a held call."""

    path: str
    size: int
    sha256: str


class HeldCall(BaseModel):
    """A call that waits for an approver, with everything that an approval would cover."""

    call_id: str
    agent: str
    actor: str
    skill: str
    version: str
    digest: str
    rule: str
    reason: str
    expires_at: datetime
    args: Any = Field(description="With the sensitive values hidden.")
    context: dict[str, Any]
    files: list[HeldFile]


class ApprovalList(PagedResponse):
    """Held calls, oldest first."""

    approvals: list[HeldCall]


class Decision(Strict):
    """An approver's answer to a held call."""

    approve: StrictBool
    reason: str = Field("", max_length=2000)
