"""A skill's settings, and the manifest that a signature covers."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator
from pydantic_core import from_json

from skillcell import limits as bounds
from skillcell.contract import hosts, kinds
from skillcell.contract.files import InputFile, OutputFile
from skillcell.contract.listing import SkillInfo
from skillcell.contract.names import Blank, Digest, Listed, Name, Version
from skillcell.contract.plans import Step
from skillcell.contract.strict import Strict
from skillcell.limits import PLAN_STEPS

Schema = dict[str, Any]

# Where a release's image keeps its manifest, the skill's folder and its packages.
MANIFEST_LABEL = "dev.skillcell.manifest"
SKILL_DIR = "/skill"
PACKAGES_DIR = "/opt/packages"


Environment = Literal["sandbox", "production"]
Host = Annotated[str, AfterValidator(lambda text: str(hosts.pattern(text)))]
SecretName = Annotated[str, StringConstraints(pattern=r"^[A-Z][A-Z0-9_]{0,63}$")]
FactName = Annotated[str, StringConstraints(pattern=r"^[\w-]+(\.[\w-]+)*$", max_length=128)]
ModuleName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_.]{0,127}$")]
ExampleQuery = Annotated[str, StringConstraints(pattern=r"\S", max_length=bounds.EXAMPLE_QUERY_CHARS)]


class Permissions(Strict):
    """What a skill may reach. A list that is absent, null or empty grants nothing."""

    network: Annotated[tuple[Host, ...], Listed] = ()
    # The skill gets a placeholder for each of `secrets`, and the value itself of each of `secret_values`.
    secrets: Annotated[tuple[SecretName, ...], Listed] = ()
    secret_values: Annotated[tuple[SecretName, ...], Listed] = ()


class Limits(Strict):
    """The resources that one call may use."""

    timeout_s: float = Field(30, gt=0, le=3600, strict=True)
    memory_mb: int = Field(256, ge=32, le=65536, strict=True)
    cpus: float = Field(1, ge=0.05, le=64, strict=True)
    cpu_s: float | None = Field(None, gt=0, strict=True)
    processes: int = Field(64, ge=4, le=4096, strict=True)
    scratch_mb: int | None = Field(None, ge=1, strict=True)
    output_mb: float = Field(4, gt=0, le=32, strict=True)
    egress_mb: float = Field(100, gt=0, le=100_000, strict=True)
    connections: int = Field(100, ge=1, le=10_000, strict=True)

    @property
    def scratch(self) -> int:
        """The megabytes of scratch space, which are half of the memory unless the author says otherwise."""
        return self.scratch_mb or self.memory_mb // 2

    @model_validator(mode="after")
    def _scratch_fits(self) -> Self:
        if self.scratch >= self.memory_mb:
            raise ValueError("scratch_mb below memory_mb, because scratch files are held in memory")
        return self


class Example(Strict):
    """A call that the author gives as an example, with the result that it should have."""

    description: str = ""
    args: Annotated[dict[str, Any], Blank] = Field(default_factory=dict)
    result: Any = None
    context: Annotated[dict[str, Any], Blank] = Field(default_factory=dict)
    files: tuple[InputFile, ...] = ()


class SkillSettings(Strict):
    """What an author writes in front matter or in `skill.yaml`."""

    name: Name
    description: str = Field(min_length=1, max_length=8192)
    when_to_use: str = Field("", max_length=8192)
    when_not_to_use: str = Field("", max_length=8192)
    version: Version
    domain: Name
    permissions: Annotated[Permissions, Blank] = Permissions()
    limits: Annotated[Limits, Blank] = Limits()
    # Where it is first released.
    environment: Environment = "production"
    idempotent: bool = False
    preload: Annotated[tuple[ModuleName, ...], Listed] = ()
    max_calls_per_cell: int = Field(10_000, ge=1, strict=True)
    base: Name = "python"
    returns: Schema | None = None
    examples: tuple[Example, ...] = Field((), max_length=100)
    # Facts, by their dotted names: those that a call's context must have, and those that its result will have.
    requires: Annotated[tuple[FactName, ...], Listed] = ()
    provides: Annotated[tuple[FactName, ...], Listed] = ()
    # A composite skill's plan, and the template of its data.
    steps: tuple[Step, ...] = Field((), max_length=PLAN_STEPS)
    result: Any = None
    max_concurrency: int | None = Field(None, ge=1, le=100_000, strict=True)
    cache_ttl_s: float = Field(0, ge=0, le=3600, strict=True)
    # For search: requests that it should be found by, and what decides a near tie with another skill.
    queries: Annotated[tuple[ExampleQuery, ...], Field(max_length=bounds.EXAMPLE_QUERIES), Listed] = ()
    priority: int = Field(0, ge=-10, le=10, strict=True)
    yields_to: Annotated[tuple[Name, ...], Field(max_length=100), Listed] = ()

    @model_validator(mode="after")
    def _cache_is_safe(self) -> Self:
        if self.cache_ttl_s and not self.idempotent:
            raise ValueError("`idempotent: true` beside cache_ttl_s, which is only for skills that change nothing")
        return self


# The fields that `SkillInfo` shows to agents as they are.
_SHOWN = (
    *("name", "version", "domain", "kind", "description", "when_to_use", "when_not_to_use"),
    *("parameters", "requires", "provides", "idempotent"),
)


class Manifest(SkillSettings):
    """Everything that is known of a release. It sits in the image, so one signature covers code and permissions."""

    format: Literal[1] = 1
    tenant: Name
    kind: kinds.KindName
    parameters: Schema
    # The plugin that it is released with, and whose version it has.
    plugin: Name | None = None
    plugin_skills: tuple[Name, ...] = ()
    plugin_description: str = Field("", max_length=8192)
    # Whether `parameters` came from a pydantic model.
    typed: bool = False
    # For each script, the command that comes before its path. A Python script has none, or `-m` if it must run as a
    # module.
    scripts: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    # A candidate runs only for its publisher, with no permissions.
    candidate: bool = False
    # What the code imports, as `module` or `module:name`.
    imports: tuple[str, ...] = ()
    # Those of its own modules that have the name of a module in the standard library.
    shadows: tuple[str, ...] = ()
    # The locked packages, and the modules that they provide.
    packages: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    # Hashes of what it was built from, which tell a publisher what it need not build again.
    source_hash: Digest
    packages_hash: Digest | None = None
    base_digest: Digest | None = None

    @property
    def traits(self) -> kinds.SkillKind:
        return kinds.named(self.kind)

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def group(self) -> str:
        """The name under which it is promoted, withdrawn and offered."""
        return self.plugin or self.name

    @property
    def result_schema(self) -> Schema | None:
        return self.traits.result_schema or self.returns

    def info(self) -> SkillInfo:
        shared = {name: getattr(self, name) for name in _SHOWN}
        reaches_outside = bool(self.permissions.network or self.steps)
        # A skill with no network and no steps has nothing to change, and only one that changes nothing may be cached.
        return SkillInfo(
            **shared,
            returns=self.result_schema,
            read_only=bool(self.cache_ttl_s) or not reaches_outside,
            open_world=reaches_outside,
        )


def find_fact(facts: object, name: str) -> object:
    """The value of a dotted name such as `order.id`, or None. A key that itself has dots, like a file's name, wins."""
    if not isinstance(facts, dict):
        return None
    first, _, rest = name.partition(".")
    if name in facts or not rest:
        return facts.get(name)
    return find_fact(facts.get(first), rest)


def missing_facts(names: tuple[str, ...], facts: object) -> list[str]:
    """Those of the dotted names that are absent from `facts`, or null there."""
    return [name for name in names if find_fact(facts, name) is None]


def provided_facts(data: Any, files: list[OutputFile]) -> dict[str, Any]:
    """What a result provides: its fields. A script also provides its files, and the JSON object that it printed."""
    if not isinstance(data, dict):
        return {}
    if data.keys() != kinds.COMMAND_RESULT["properties"].keys():
        return data
    try:
        printed = from_json(data["stdout"], allow_inf_nan=False)
    except (ValueError, TypeError):
        printed = None
    if not isinstance(printed, dict):
        printed = {}
    return {**data, **printed, **{file.path: file.model_dump() for file in files}}
