"""A tenant's policy file."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from skillcell.contract import hosts
from skillcell.contract.audit import Moment
from skillcell.contract.errors import Issue, SkillcellError, did_you_mean, quote
from skillcell.contract.manifest import Environment, Host, Permissions
from skillcell.contract.names import Blank, Listed, Name
from skillcell.contract.strict import Strict
from skillcell.core.policy import ranges
from skillcell.core.policy.conditions import Condition

Runtime = Literal["runc", "runsc"]


class Quotas(Strict):
    """How much one agent may ask for. The defaults are high, and stop only a caller that is out of control."""

    rate_per_s: float = Field(5000, ge=0.0001, le=1e6)
    concurrency: int | None = Field(None, ge=1, le=100_000)
    backlog: int = Field(20_000, ge=1, le=10_000_000)


class TenantQuotas(Quotas):
    """How much all of a tenant's agents may ask for together, and its weight against other tenants."""

    rate_per_s: float = Field(10_000, ge=0.0001, le=1e6)
    backlog: int = Field(100_000, ge=1, le=10_000_000)
    backlog_mb: int = Field(512, ge=8, le=1_000_000)
    log_gb_per_day: float = Field(100, ge=0.001, le=1_000_000)
    catalog_mb: float = Field(64, ge=0.001, le=100_000)
    weight: float = Field(1, ge=0.01, le=1000)


class Agent(Strict):
    """A caller of skills. It may call every skill of the domains that it is a member of."""

    domains: Annotated[tuple[Name, ...], Listed] = ()
    quotas: Annotated[Quotas, Blank] = Quotas()
    # A sandbox agent also gets the releases whose stage is `sandbox`.
    environment: Environment = "production"
    # By skill or plugin: the major version, or the range, that it is held to.
    pins: Annotated[dict[Name, Annotated[str, BeforeValidator(ranges.pin)]], Blank] = Field(default_factory=dict)


class Grant(Strict):
    """Lets an agent that is no member of a domain call some of its skills."""

    to: Name
    skills: Annotated[tuple[Name, ...], Listed] = ()
    plugins: Annotated[tuple[Name, ...], Listed] = ()
    expires_at: Moment | None = None

    def covers(self, skill: str, plugin: str | None) -> bool:
        return skill in self.skills or plugin in self.plugins

    def in_force(self, now: float) -> bool:
        return self.expires_at is None or self.expires_at.timestamp() > now

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not self.model_fields_set & {"skills", "plugins"}:
            raise ValueError("`skills` or `plugins` beside `to`")
        return self


class LimitCaps(Strict):
    """The highest limits that a skill of a domain may declare."""

    timeout_s: float = Field(900, gt=0)
    memory_mb: int = Field(4096, gt=0)
    cpus: float = Field(4, gt=0)
    processes: int = Field(1024, gt=0)
    egress_mb: float = Field(4096, gt=0)
    connections: int = Field(1000, gt=0)
    output_mb: float = Field(32, gt=0)


class Ceilings(LimitCaps):
    """The most that a tenant's own admins may allow: in any domain's caps, in any condition, and for retention."""

    approval_expires_in_s: int = Field(7 * 86400, ge=1)
    # Absent: they may keep arguments and results for good.
    payload_retention_days: float | None = Field(None, gt=0)


class Domain(Strict):
    """A group of skills with one owner: the most that they may declare, and who else may call them."""

    permissions: Annotated[Permissions, Blank] = Permissions()
    limits: Annotated[LimitCaps, Blank] = LimitCaps()
    grants: Annotated[tuple[Grant, ...], Listed] = ()
    conditions: Annotated[tuple[Condition, ...], Listed] = ()
    # By skill. `runsc` here or in the tenant's `runtime` wins.
    runtimes: Annotated[dict[Name, Runtime], Blank] = Field(default_factory=dict)
    # By skill: a factor on its score in a search.
    weights: Annotated[dict[Name, Annotated[float, Field(ge=0.1, le=10)]], Blank] = Field(default_factory=dict)


class Policy(Strict):
    """All that one tenant's agents and skills are allowed."""

    format: Literal[1] = 1
    tenant: Name
    runtime: Runtime = "runc"
    # Only the operator changes these three. `internal` names destinations that are not public.
    internal: Annotated[tuple[Host, ...], Listed] = ()
    quotas: Annotated[TenantQuotas, Blank] = TenantQuotas()
    # Absent: an admin may raise nothing past the default ceilings, but what is already above them stays in force.
    ceilings: Ceilings | None = None
    # How long arguments and results stay beside the audit log. Absent: for good.
    payload_retention_days: float | None = Field(None, gt=0, le=36_500, strict=True)
    agents: Annotated[dict[Name, Annotated[Agent, Blank]], Blank] = Field(default_factory=dict)
    domains: Annotated[dict[Name, Annotated[Domain, Blank]], Blank] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        for name, agent in self.agents.items():
            for domain in agent.domains:
                self._require(domain, "domains", f"agents.{name}.domains")
        for name, owner in self.domains.items():
            for number, grant in enumerate(owner.grants):
                self._require(grant.to, "agents", f"domains.{name}.grants[{number}].to")
            for number, condition in enumerate(owner.conditions):
                for agent_name in condition.agents:
                    self._require(agent_name, "agents", f"domains.{name}.conditions[{number}].agents")
        return self

    @property
    def named_destinations(self) -> tuple[str, ...]:
        """The destinations that may be private: `internal`, and each address or `localhost` in a domain's cap."""
        capped = (one for domain in self.domains.values() for one in domain.permissions.network)
        literal = (one for one in capped if hosts.pattern(one).is_address or hosts.pattern(one).host == "localhost")
        return tuple(dict.fromkeys((*self.internal, *literal)))

    def runtime_of(self, domain: str, skill: str) -> Runtime:
        chosen = self.domains[domain].runtimes.get(skill) if domain in self.domains else None
        return "runsc" if "runsc" in (self.runtime, chosen) else "runc"

    def _require(self, name: str, section: str, path: str) -> None:
        known = getattr(self, section)
        if name not in known:
            issue = Issue(path=path, expected=f"a name listed under `{section}`", received=quote(name))
            hint = did_you_mean(name, known) or f"Add it under `{section}`."
            raise SkillcellError("invalid_policy", f"The policy of {self.tenant}: {issue}.", hint, issues=[issue])
