"""What admins send and receive about releases."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StrictBool

from skillcell import limits
from skillcell.contract.admin import ImageRef
from skillcell.contract.errors import SkillcellError
from skillcell.contract.manifest import Manifest
from skillcell.contract.names import Name, Version
from skillcell.contract.paging import PagedResponse
from skillcell.contract.strict import Strict
from skillcell.contract.views import RecordView

Stage = Literal["staged", "sandbox", "production", "deprecated", "rolled_back", "disabled", "revoked"]
Reason = Annotated[str, Field(max_length=500, description="Callers and the audit log see it.")]
_FINDINGS_IN_A_MESSAGE = 8


class Terms(Strict):
    """An admin's choices for a new release: its first stage, and which risks they accept."""

    stage: Literal["staged", "sandbox", "production"] | None = Field(None, description="Absent: its `environment`.")
    accept_permissions: StrictBool = Field(False, description="It may have wider permissions or preloads.")
    assume_compatible: StrictBool = Field(False, description="Schema changes that cannot be judged break nobody.")


class Publication(ImageRef, Terms):
    """Asks to release one signed image."""


class PluginPublication(Terms):
    """Asks to release the signed images of all of a plugin's skills together."""

    images: tuple[ImageRef, ...] = Field(min_length=1, max_length=limits.PLUGIN_SKILLS)


class Review(BaseModel):
    """How a release differs from the one before it."""

    label: str
    previous: str | None = None
    # The version number that these changes call for.
    number: str
    breaking: list[str] = []
    # Schema changes of which it cannot be told whether they break callers.
    undecided: list[str] = []
    # Permissions and preloads that the release before did not have.
    widened: list[str] = []

    def require_compatible(self, assumed: bool) -> None:
        compared = f"{self.label} against {self.previous}"
        renumber = f"Make it version {self.number}"
        if self.breaking:
            message = f"{compared} would break its callers: {_summarise(self.breaking)}."
            raise SkillcellError("conflict", message, f"{renumber}, or undo that.", rule="breaking-change")
        if self.undecided and not assumed:
            message = f"It cannot be told whether {compared} would break its callers: {_summarise(self.undecided)}."
            hint = f"{renumber}. If you know that it breaks none, give --assume-compatible."
            raise SkillcellError("conflict", message, hint, rule="undecided-change")

    def require_accepted(self, accepted: bool) -> None:
        if self.widened and not accepted:
            message = f"{self.label} asks for more than the release before it: {'; '.join(self.widened)}."
            hint = "If that is meant, give --accept-permissions."
            raise SkillcellError("conflict", message, hint, rule="wider-permissions")


def _summarise(findings: list[str]) -> str:
    parts = findings[:_FINDINGS_IN_A_MESSAGE]
    if len(findings) > len(parts):
        parts.append(f"and {len(findings) - len(parts)} more")
    return "; ".join(parts)


class StageRequest(Strict):
    """Asks to move a release to another stage."""

    stage: Literal["staged", "sandbox", "production", "deprecated", "disabled"]
    reason: Reason = ""


class CanaryRequest(Strict):
    """The share of calls that a canary gets, and what it must show to be promoted."""

    percent: float = Field(10, ge=0.1, le=90)
    min_calls: int = Field(100, ge=20, le=10_000_000, description="How many it must serve to be promoted.")
    max_slowdown: float = Field(2, ge=1.1, le=1000, description="How many times slower it may be.")


class OfferRequest(Strict):
    """The tenants that may install a release."""

    to: Annotated[tuple[Name, ...], Field(min_length=1, max_length=1000)] | Literal["everyone"]


class InstallRequest(Terms):
    """Asks to install another tenant's offer into one of this tenant's domains."""

    publisher: Name
    name: Name
    version: Version
    domain: Name
    keys: tuple[str, ...] = Field((), max_length=limits.PLUGIN_SKILLS, description="The ids of the keys you reviewed.")


class ReleaseInfo(RecordView):
    """One published version of a skill."""

    manifest: Manifest
    digest: str
    signer: str = Field(description="The id of the key that signed it.")
    stage: Stage
    reason: str = Field(description="Why it is in that stage.")
    assumed: bool = Field(description="Its admin vouched for the schema changes that could not be judged.")
    origin: str | None = Field(description="The tenant that it was installed from.")


class CanaryInfo(RecordView):
    """A canary that is running."""

    percent: float
    min_calls: int
    max_slowdown: float
    id: str
    tenant: str
    name: str = Field(description="Of a skill or a plugin.")
    version: str
    baseline: str = Field(description="The version that it is compared with.")
    started_at: datetime
    evidence: str = Field(description="How its calls and the baseline's have gone so far.")


class ReleaseList(PagedResponse):
    """Releases by the name of their skill, and within a skill the newest first."""

    releases: list[ReleaseInfo]
    untrusted: list[str] = Field(description="The digests of those whose signer is no longer trusted.")
    current: dict[str, str] = Field(description="By skill, the version that a call with no version gets.")
    canaries: list[CanaryInfo] = Field(description="All of them come with the first page.")
