"""What a skill's process said, and what is known of a call beside its envelope."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field

from skillcell.contract import Kind


class Rejected(BaseModel):
    path: list[str | int]
    message: str


class Failure(BaseModel):
    stage: str
    type: str = ""
    message: str = ""
    where: str = ""
    errno: int | None = None
    kind: Kind | None = None
    hint: str = ""
    no_effect: bool = False
    issues: list[Rejected] = Field(default_factory=list)


class Answer(BaseModel):
    data: Any = None
    summary: str | None = None
    next_steps: list[str] = Field(default_factory=list)
    failure: Failure | None = None
    import_ms: int = 0


@dataclass(slots=True)
class Reading:
    """Filled in step by step, so that what was learnt before a failure is kept."""

    answer: Answer | None = None
    # What the caller gets even if the call fails.
    data: Any = None
    warnings: list[str] = field(default_factory=list)
