"""What admins send and receive."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, StrictBool, StringConstraints, model_validator

from skillcell import limits
from skillcell.contract.manifest import Example, Host, SecretName
from skillcell.contract.names import Digest, Name, Version
from skillcell.contract.strict import Strict

Role = Literal["agent", "admin", "approver", "auditor", "monitor"]
# A tenant, or the system for an operator's own tokens and keys.
Scope = Literal["_system"] | Name
Holder = Annotated[str, StringConstraints(pattern=r"^[\w][\w.@+ -]{0,127}$")]


class TokenRequest(Strict):
    tenant: Scope | None = None
    role: Role
    name: Holder
    expires_in_s: int = Field(90 * 86400, ge=1, le=3650 * 86400)

    @model_validator(mode="after")
    def _plain_name(self) -> Self:
        if self.name != self.name.strip():
            raise ValueError("a name with no space at its ends")
        return self


class KeyRequest(Strict):
    tenant: Scope | None = None
    public_key: str = Field(max_length=4096, description="A P-256 public key in PEM.")
    domains: tuple[Name, ...] | None = Field(None, min_length=1, description="Absent: every domain.")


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
    # What it has beside the standard library, so that a publisher can tell what a skill lacks.
    modules: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()

    @property
    def repository(self) -> str:
        return f"bases/{self.name}"


class SecretRequest(Strict):
    domain: Name
    name: SecretName
    # A shorter value could not be masked without hiding much else.
    value: SecretStr = Field(min_length=8, max_length=limits.SECRET_CHARS)
    hosts: tuple[Host, ...] | None = Field(None, max_length=100)

    @model_validator(mode="after")
    def _fits_an_environment(self) -> Self:
        if "\0" in self.value.get_secret_value():
            raise ValueError("a value with no NUL")
        return self


class Question(Strict):
    agent: Name
    skill: Name
    version: str | None = Field(None, max_length=128)
    args: dict[str, Any] | None = None


class Decision(Strict):
    approve: StrictBool
    reason: str = Field("", max_length=2000)


class TrialRequest(Strict):
    image: ImageRef
    # Without a case, the cell describes the skill's pydantic models.
    case: Example | None = None


class Trial(Strict):
    """The `data` of a candidate's envelope: what its publisher needs to judge the call."""

    data: Any = None
    stage: str = ""
    exception: str = ""
    # The skill raised a `SkillError`; the sandbox refused a connection.
    declared: bool = False
    denied: bool = False
    import_ms: int = 0
    printed: str = ""


class Site(Strict):
    registry_url: str
    bases: dict[str, Base]
    # The tenants that the token administers.
    tenants: list[str]


def repository(tenant: str, skill: str) -> str:
    return f"skills/{tenant}/{skill}"
