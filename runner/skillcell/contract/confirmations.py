"""The short responses by which the API confirms a change. A release is named as `name@version`."""

from pydantic import BaseModel, Field, RootModel

from skillcell.contract.admin import ImageRef
from skillcell.contract.releases import Stage


class PoliciesApplied(BaseModel):
    """The tenants whose policy changed, and those whose policy was the same already."""

    applied: list[str]
    unchanged: list[str]


class Revoked(BaseModel):
    """The token, key or release that was revoked."""

    revoked: str


class SecretDeleted(BaseModel):
    """The name of the secret that was deleted."""

    deleted: str


class CallApproved(BaseModel):
    """The id of the call that was approved."""

    approved: str


class CallRejected(BaseModel):
    """The id of the call that was rejected."""

    rejected: str


class PluginPublished(BaseModel):
    """The images that were released together."""

    images: tuple[ImageRef, ...]


class ReleaseMoved(RootModel[dict[Stage, str]]):
    """The one key is the new stage, and its value is the release."""


class ReleasePromoted(BaseModel):
    """The release that a call with no version now gets."""

    promoted: str


class CanaryStarted(BaseModel):
    """The release that now gets a share of the calls."""

    canary: str


class RolledBack(BaseModel):
    """The release that serves calls after a rollback."""

    current: str


class OfferMade(BaseModel):
    """The release that is now on offer."""

    offered: str


class OfferWithdrawn(BaseModel):
    """The release that is no longer on offer."""

    withdrawn: str


class ReleaseInstalled(BaseModel):
    """The release that was installed, as `publisher/name@version`."""

    installed: str


class TenantSuspended(BaseModel):
    """The tenant that was suspended."""

    suspended: str
    installed: list[str] = Field(description="Other tenants' installs of its releases, which a removal would revoke.")


class TenantResumed(BaseModel):
    """The tenant that is active again."""

    resumed: str


class TenantRemoved(BaseModel):
    """The tenant that was removed."""

    removed: str
    open_calls: int = Field(description="Its data can be purged once this is 0.")


class TenantDataPurged(BaseModel):
    """The removed tenant whose data was deleted."""

    purged: str


class PayloadsErased(BaseModel):
    """How many payloads were erased."""

    erased: int


class ChoiceRecorded(BaseModel):
    """A model's choice is in its trace."""

    recorded: bool
