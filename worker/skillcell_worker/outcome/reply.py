"""The reply that a function's process sends, as `supervisor/function.py` writes it."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field

from skillcell.contract import Kind


class RejectedArgument(BaseModel):
    """An argument that the function's own pydantic model refused."""

    path: list[str | int]
    message: str


class SkillFailure(BaseModel):
    """Why a function gave no result."""

    # One of `import`, `args`, `run` and `result`.
    stage: str
    type: str = ""
    message: str = ""
    where: str = ""
    errno: int | None = None
    # These three are set only if the skill declared its failure by raising `SkillError`.
    kind: Kind | None = None
    hint: str = ""
    no_effect: bool = False
    issues: list[RejectedArgument] = Field(default_factory=list)


class SkillReply(BaseModel):
    """A skill's result or its failure. For a script, the worker builds one from the exit code and the output."""

    data: Any = None
    summary: str | None = None
    next_steps: list[str] = Field(default_factory=list)
    failure: SkillFailure | None = None
    import_ms: int = 0


@dataclass(slots=True)
class PartialResult:
    """What has been read of a result so far, which a failure in a later step must not lose."""

    reply: SkillReply | None = None
    # What the caller gets even if the call fails.
    data: Any = None
    warnings: list[str] = field(default_factory=list)
