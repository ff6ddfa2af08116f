"""Reports of what tenants, agents and skills have used."""

from datetime import datetime
from typing import Literal, NotRequired

from pydantic import BaseModel, Field

# Before Python 3.12, pydantic accepts only this one.
from typing_extensions import TypedDict

from skillcell.contract.paging import PagedResponse

UsageGroup = Literal["day", "tenant", "agent", "skill", "version"]


class UsageRow(TypedDict):
    """The totals of one group of calls. It starts with the fields that `by` named, in that order."""

    day: NotRequired[str]
    tenant: NotRequired[str]
    agent: NotRequired[str]
    skill: NotRequired[str]
    version: NotRequired[str]
    calls: int
    errors: int
    mean_latency_ms: float
    max_latency_ms: int
    worker_seconds: float


class UsageReport(PagedResponse):
    """Calls that have ended, sorted by the fields that they are grouped by."""

    usage: list[UsageRow]


class IdleSkills(PagedResponse):
    """The skills in use that nobody called, and those whose every call failed."""

    never_called: list[str]
    always_failing: list[UsageRow]


class OverviewPoint(BaseModel):
    """The calls of one step of time. The latencies are null if none ended in it."""

    time: datetime
    calls: int
    errors: int
    refused: int
    mean_latency_ms: float | None
    max_latency_ms: int | None
    queued: int = Field(description="The most calls that were seen waiting at once.")


class Overview(BaseModel):
    """A tenant's recent calls over time, and its queue as it is now."""

    step_s: int
    points: list[OverviewPoint]
    queued: int
    running: int
