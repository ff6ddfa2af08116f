"""What a tenant is shown of the releases that are on offer."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from skillcell.contract.manifest import Limits, Permissions, Schema
from skillcell.contract.paging import PagedResponse
from skillcell.contract.plans import Step
from skillcell.contract.views import RecordView


class OfferedSkill(RecordView):
    """The parts of an offered skill's manifest that an admin should review before installing it."""

    name: str
    description: str
    permissions: Permissions
    limits: Limits
    preload: tuple[str, ...]
    returns: Schema | None
    steps: tuple[Step, ...]
    result: Any
    kind: str
    parameters: Schema
    packages: tuple[str, ...]
    digest: str


class OpenOffer(BaseModel):
    """Another tenant's skill or plugin that this tenant can install now."""

    publisher: str
    name: str
    version: str
    plugin: bool
    description: str
    installed: bool
    keys: dict[str, str] = Field(description="The public keys that signed it, in PEM, by id.")
    skills: list[OfferedSkill]


class OwnOffer(RecordView):
    """A release that this tenant offers, and to whom."""

    to: tuple[str, ...] | Literal["everyone"]
    publisher: str
    name: str
    version: str


class OfferList(PagedResponse):
    """What a tenant can install, and what it offers itself. The two lists share a page's `limit`."""

    offers: list[OpenOffer]
    own: list[OwnOffer]
