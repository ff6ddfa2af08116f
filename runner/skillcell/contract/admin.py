"""What admins send and receive about tokens, keys, secrets, policies, images and tenants."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, RootModel, SecretStr, StringConstraints, model_validator

from skillcell import limits
from skillcell.contract.manifest import Example, Host, Permissions, SecretName
from skillcell.contract.names import Digest, Name, Version
from skillcell.contract.paging import PagedResponse
from skillcell.contract.strict import Strict
from skillcell.contract.views import RecordView

Role = Literal["agent", "admin", "approver", "auditor", "monitor"]
# The operator's own tokens and keys belong to `_system`.
TenantOrSystem = Literal["_system"] | Name
HolderName = Annotated[str, StringConstraints(pattern=r"^[\w][\w.@+ -]{0,127}$")]


class TokenRequest(Strict):
    """Asks for a new token. An agent's token has the agent's name, and any other its holder's."""

    tenant: TenantOrSystem | None = None
    role: Role
    name: HolderName
    expires_in_s: int = Field(90 * 86400, ge=1, le=3650 * 86400)

    @model_validator(mode="after")
    def _plain_name(self) -> Self:
        if self.name != self.name.strip():
            raise ValueError("a name with no space at its ends")
        return self


class TokenInfo(RecordView):
    """A token, without its secret."""

    id: str
    tenant: str | None = Field(description="Null for an operator, and for a monitor of every tenant.")
    role: Role
    name: str
    expires_at: datetime | None
    revoked: bool


class NewToken(TokenInfo):
    """A token that was just made. This is the only response that has its secret."""

    token: str


class TokenList(PagedResponse):
    """A tenant's tokens, oldest first."""

    tokens: list[TokenInfo]


class KeyRequest(Strict):
    """Asks to trust the releases that a publisher's key signs."""

    tenant: TenantOrSystem | None = None
    public_key: str = Field(max_length=4096, description="A P-256 public key in PEM.")
    domains: tuple[Name, ...] | None = Field(None, min_length=1, description="Absent: every domain.")


class KeyInfo(RecordView):
    """A publisher's public key."""

    id: str
    pem: str
    domains: tuple[str, ...] | None = Field(description="The domains that it may publish in. Null: every domain.")
    revoked: bool


class KeyList(PagedResponse):
    """A tenant's publisher keys, and the operator's."""

    keys: list[KeyInfo]


class ImageRef(Strict):
    """The identity that a signed image must prove."""

    tenant: Name
    name: Name
    version: Version
    digest: Digest

    @property
    def repository(self) -> str:
        return repository(self.tenant, self.name)


class Base(Strict):
    """An approved image that skills are built on."""

    name: Name
    digest: Digest
    python: str = Field(pattern=r"^3\.[0-9]{1,2}$")
    platform: str = Field(pattern=r"^[a-z0-9_-]{1,64}$", description="The wheel platform, as uv names it.")
    # What the image has beside the standard library, so that a publisher can tell what a skill is missing.
    modules: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()

    @property
    def repository(self) -> str:
        return f"bases/{self.name}"


class SecretRequest(Strict):
    """Sets or rotates a secret. Without `hosts`, an existing secret keeps the hosts that it has."""

    domain: Name
    name: SecretName
    # The value is masked wherever it appears in output, and a shorter one would match too much other text.
    value: SecretStr = Field(min_length=8, max_length=limits.SECRET_CHARS)
    hosts: tuple[Host, ...] | None = Field(None, max_length=100)

    @model_validator(mode="after")
    def _fits_an_environment_variable(self) -> Self:
        if "\0" in self.value.get_secret_value():
            raise ValueError("a value with no NUL")
        return self


class SecretInfo(RecordView):
    """A secret, without its value."""

    domain: str
    name: str
    hosts: tuple[str, ...]
    set_at: datetime


class SecretList(PagedResponse):
    """A tenant's secrets, by domain and name."""

    secrets: list[SecretInfo]


class PolicyDiff(RootModel[dict[str, list[str]]]):
    """By tenant, a line for each thing that a new policy would add (`+`), take away (`-`) or leave idle (`!`)."""


class AccessQuestion(Strict):
    """Asks whether an agent may call a skill. With `args`, the policy's conditions are tested too."""

    agent: Name
    skill: Name
    version: str | None = Field(None, max_length=128)
    args: dict[str, Any] | None = None


class AccessAllowed(BaseModel):
    """The agent may call the skill."""

    allowed: Literal[True]
    rule: str
    reason: str
    needs_approval: str | None = Field(description="The rule that would hold a call with these `args`, if any.")
    conditions: list[str]
    permissions: Permissions
    runtime: str


class AccessDenied(BaseModel):
    """The refusal that the agent's call would get."""

    allowed: Literal[False]
    rule: str | None
    reason: str
    hint: str


class TrialRequest(Strict):
    """Asks to run a candidate image, which is not released, for its publisher."""

    image: ImageRef
    # Without a case, the cell describes the skill's pydantic models.
    case: Example | None = None


class Trial(Strict):
    """The `data` of a candidate's envelope: what its publisher needs to judge the call."""

    data: Any = None
    stage: str = ""
    exception: str = ""
    # The skill raised a `SkillError`.
    declared: bool = False
    # The sandbox refused a connection.
    denied: bool = False
    import_ms: int = 0
    printed: str = ""


class Site(Strict):
    """What a publisher needs to know about the installation."""

    registry_url: str
    bases: dict[str, Base]
    # The tenants that the token administers.
    tenants: list[str]


class TenantList(PagedResponse):
    """The status of each tenant, by name."""

    tenants: dict[str, Literal["active", "suspended", "removed"]]
    above_ceilings: dict[str, list[str]] = Field(
        default_factory=dict, description="For each of them that has any, the settings that are above its ceilings."
    )


def repository(tenant: str, skill: str) -> str:
    return f"skills/{tenant}/{skill}"
