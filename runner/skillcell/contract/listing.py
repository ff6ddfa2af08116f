"""What an agent is told of the skills that it may call."""

from typing import Any, Literal

from pydantic import BaseModel, Field


class BundledFile(BaseModel):
    path: str
    size: int
    sha256: str


class SkillInfo(BaseModel):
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
    # It says that it changes nothing; it can reach other systems.
    read_only: bool = False
    open_world: bool = False
    # Why its callers should move on, if they should.
    deprecated: str | None = None
    # In a search.
    score: float | None = None
    # When it is described.
    instructions: str | None = None
    examples: list[dict[str, Any]] = Field(default_factory=list)
    files: list[BundledFile] = Field(default_factory=list)


class Clarification(BaseModel):
    """A choice to put to the user, between skills that are too close to call."""

    question: str
    options: list[str]


class Listing(BaseModel):
    skills: list[SkillInfo]
    # All that the caller may call, and how many of those each domain has.
    total: int
    domains: dict[str, int] = Field(default_factory=dict)
    # For a search. A call that passes the trace id on joins its trace.
    verdict: Literal["match", "ambiguous", "none"] | None = None
    clarify: Clarification | None = None
    trace_id: str | None = None
    # Whether an embedding model took part.
    method: Literal["lexical", "hybrid"] | None = None
