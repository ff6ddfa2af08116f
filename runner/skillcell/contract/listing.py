"""What an agent is told of the skills that it may call."""

from typing import Any, Literal

from pydantic import BaseModel, Field


class BundledFile(BaseModel):
    """A file in a skill's folder that an agent can read."""

    path: str
    size: int
    sha256: str


class SkillInfo(BaseModel):
    """What an agent needs to choose a skill and call it."""

    name: str
    version: str
    domain: str
    kind: str
    description: str
    when_to_use: str = ""
    when_not_to_use: str = ""
    parameters: dict[str, Any]
    returns: dict[str, Any] | None = None
    requires: list[str] = Field(default_factory=list)
    provides: list[str] = Field(default_factory=list)
    idempotent: bool = False
    # Its manifest says that it changes nothing, or gives it no way to.
    read_only: bool = False
    # It can reach other systems.
    open_world: bool = False
    # The warning for its callers, if the release is deprecated or was rolled back.
    deprecated: str | None = None
    # Set only in the results of a search.
    score: float | None = None
    # These three are set only when the skill is fetched by its name.
    instructions: str | None = None
    examples: list[dict[str, Any]] = Field(default_factory=list)
    files: list[BundledFile] = Field(default_factory=list)


class Clarification(BaseModel):
    """A choice to put to the user, between skills that are too close to call."""

    question: str
    options: list[str]


class Listing(BaseModel):
    """The results of a search, or a page of all the skills that an agent may call."""

    skills: list[SkillInfo]
    # How many skills the caller may call, in all and in each domain.
    total: int
    domains: dict[str, int] = Field(default_factory=dict)
    # The rest is set only for a search. A call that passes `trace_id` on is recorded in the same trace.
    verdict: Literal["match", "ambiguous", "none"] | None = None
    clarify: Clarification | None = None
    trace_id: str | None = None
    # Whether an embedding model took part.
    method: Literal["lexical", "hybrid"] | None = None
