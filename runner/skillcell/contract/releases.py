"""What admins send and receive about releases."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, StrictBool

from skillcell import limits
from skillcell.contract.admin import ImageRef
from skillcell.contract.errors import SkillcellError
from skillcell.contract.names import Name, Version
from skillcell.contract.strict import Strict

Stage = Literal["staged", "sandbox", "production", "deprecated", "rolled_back", "disabled", "revoked"]
Reason = Annotated[str, Field(max_length=500, description="Callers and the audit log see it.")]
_SHOWN = 8


class Terms(Strict):
    """What an admin says about a new release."""

    stage: Literal["staged", "sandbox", "production"] | None = Field(None, description="Absent: its `environment`.")
    accept_permissions: StrictBool = Field(False, description="It may have wider permissions or preloads.")
    assume_compatible: StrictBool = Field(False, description="Schema changes that cannot be judged break nobody.")


class Publication(ImageRef, Terms):
    pass


class PluginPublication(Terms):
    images: tuple[ImageRef, ...] = Field(min_length=1, max_length=limits.PLUGIN_SKILLS)


class Review(BaseModel):
    """How a release differs from the one before it."""

    label: str
    previous: str | None = None
    # The version that it would get by what has changed.
    number: str
    breaking: list[str] = []
    undecided: list[str] = []
    widened: list[str] = []

    def require_compatible(self, assumed: bool) -> None:
        start, major = f"{self.label} against {self.previous}", f"Make it version {self.number}"
        if self.breaking:
            message = f"{start} would break its callers: {_some(self.breaking)}."
            raise SkillcellError("conflict", message, f"{major}, or undo that.", rule="breaking-change")
        if self.undecided and not assumed:
            message = f"It cannot be told whether {start} would break its callers: {_some(self.undecided)}."
            hint = f"{major}. If you know that it breaks none, give --assume-compatible."
            raise SkillcellError("conflict", message, hint, rule="undecided-change")

    def require_accepted(self, accepted: bool) -> None:
        if self.widened and not accepted:
            message = f"{self.label} asks for more than the release before it: {'; '.join(self.widened)}."
            hint = "If that is meant, give --accept-permissions."
            raise SkillcellError("conflict", message, hint, rule="wider-permissions")


def _some(findings: list[str]) -> str:
    return "; ".join(findings[:_SHOWN]) + f"; and {len(findings) - _SHOWN} more" * (len(findings) > _SHOWN)


class StageRequest(Strict):
    stage: Literal["staged", "sandbox", "production", "deprecated", "disabled"]
    reason: Reason = ""


class CanaryRequest(Strict):
    percent: float = Field(10, ge=0.1, le=90)
    min_calls: int = Field(100, ge=20, le=10_000_000, description="How many it must serve to be promoted.")
    max_slowdown: float = Field(2, ge=1.1, le=1000, description="How many times slower it may be.")


class OfferRequest(Strict):
    to: Annotated[tuple[Name, ...], Field(min_length=1, max_length=1000)] | Literal["everyone"]


class InstallRequest(Terms):
    publisher: Name
    name: Name
    version: Version
    domain: Name
    keys: tuple[str, ...] = Field((), max_length=limits.PLUGIN_SKILLS, description="The ids of the keys you reviewed.")
