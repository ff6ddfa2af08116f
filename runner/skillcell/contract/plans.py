"""A plan, and the envelope that it ends in."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints

from skillcell import limits
from skillcell.contract.envelope import Envelope, Request, Status
from skillcell.contract.errors import Error
from skillcell.contract.names import ID_PATTERN, Blank, Listed
from skillcell.contract.strict import Strict

StepId = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


class Step(Strict):
    """One call in a plan. It runs after the steps that it refers to, and those that it names in `after`."""

    id: StepId
    skill: str = Field(max_length=128)
    args: Annotated[Any, Blank] = Field(default_factory=dict, description="May hold references such as {{a.data.x}}.")
    version: str | None = Field(None, max_length=128)
    context: Annotated[dict[str, Any], Blank] = Field(default_factory=dict)
    files: Annotated[tuple[dict[str, Any] | str, ...], Listed] = Field((), max_length=limits.CALL_FILES)
    after: Annotated[tuple[StepId, ...], Listed] = ()


Steps = Annotated[tuple[Step, ...], Field(min_length=1, max_length=limits.PLAN_STEPS)]


class PlanRequest(Request):
    """A request to run several calls that may use each other's results."""

    steps: Steps
    given: dict[StepId, dict[str, Any]] = Field(
        default_factory=dict,
        max_length=limits.PLAN_STEPS,
        description="Results of earlier plans, which steps can refer to by these ids.",
    )
    max_parallel: int = Field(limits.PARALLEL_STEPS, ge=1, le=64)


class PlanEnvelope(BaseModel):
    """The state of a plan, with the envelope of each of its steps."""

    plan_id: str
    status: Status
    result_summary: str
    steps: dict[str, Envelope] = Field(default_factory=dict)
    error: Error | None = None
    dry_run: bool = False

    @property
    def final(self) -> bool:
        return self.status in ("success", "error")


class ModelChoice(Strict):
    """What a model chose to do after a search. The agent reports it for the trace, and nothing verifies it."""

    trace_id: str = Field(pattern=ID_PATTERN)
    model: str = Field(max_length=256)
    attempt: int = Field(ge=0, le=1000)
    action: Literal["plan", "question", "answer", "unreadable"]
    skills: tuple[Annotated[str, StringConstraints(max_length=128)], ...] = Field(max_length=limits.ISSUES)
