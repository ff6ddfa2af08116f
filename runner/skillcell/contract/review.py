"""The report for a security review of one tenant."""

from datetime import datetime

from pydantic import BaseModel, Field


class CrossDomainAccess(BaseModel):
    """An agent that a grant lets call a skill of a domain that it is not in."""

    agent: str
    skill: str
    domain: str
    expires_at: datetime | None
    calls: int


class PrivilegedRelease(BaseModel):
    """A release that can reach a host or use a secret."""

    skill: str
    version: str
    domain: str
    network: tuple[str, ...]
    secrets: tuple[str, ...]
    secret_values: tuple[str, ...]


class UnusedPermission(BaseModel):
    """Something that was allowed and not used in the period."""

    kind: str = Field(description="`grant`, a kind of permission, or `cap.` and a kind of permission.")
    holder: str = Field(description="The agent, skill or domain that has it.")
    what: str


class DenialCount(BaseModel):
    """How often one rule refused one agent the same thing."""

    agent: str | None
    skill: str | None
    rule: str
    host: str | None
    count: int


class SecurityReview(BaseModel):
    """Who reaches across domains, which releases have permissions, what is unused, and what was denied most often."""

    cross_domain: list[CrossDomainAccess]
    privileged: list[PrivilegedRelease]
    unused: list[UnusedPermission]
    denied: list[DenialCount]
