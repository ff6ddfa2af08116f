"""Finds the release that a call means, and authorises it. Verdicts are cached until the catalog changes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from skillcell.catalog.entries import Release, Token, token_hash
from skillcell.catalog.ledger import Ledger
from skillcell.catalog.releases import check_not_revoked, check_signer
from skillcell.contract import SkillcellError
from skillcell.contract.errors import did_you_mean, quote
from skillcell.policy import rules
from skillcell.policy.conditions import Condition
from skillcell.schema.arguments import Arguments
from skillcell.schema.contracts import arguments_of


@dataclass(frozen=True, slots=True)
class Credentials:
    # Of the token. None if there was none.
    hashed: str | None
    # `agent` or `tenant/agent`, for an admin who calls in an agent's name.
    acting_as: str = ""

    @classmethod
    def of(cls, token: str, acting_as: str = "") -> "Credentials":
        return cls(token_hash(token) if token else None, acting_as)


@dataclass(frozen=True, slots=True)
class Caller:
    tenant: str
    agent: str
    actor: str


@dataclass(frozen=True, slots=True)
class Permit:
    release: Release
    rule: str
    arguments: Arguments
    conditions: rules.Conditions = ()

    def restriction(self, args: object) -> tuple[str, Condition] | None:
        return rules.restriction(self.conditions, self.release.manifest.name, args) if self.conditions else None


class Gate:
    def __init__(self, ledger: Ledger, now: Callable[[], float]) -> None:
        self._now = now
        self._ledger, self._catalog = ledger, ledger.catalog
        self._permits = lru_cache(4096)(self._permit)
        self._arguments = lru_cache(4096)(self._compile)

    def caller(self, token: Token, acting_as: str) -> Caller:
        if token.role == "agent" and token.tenant and acting_as in ("", token.name, f"{token.tenant}/{token.name}"):
            return Caller(token.tenant, token.name, token.actor)
        if token.role == "admin" and acting_as:
            named, _, agent = acting_as.rpartition("/")
            tenant = self._catalog.tenant_for(token, named or None)
            if agent in self._catalog.policy(tenant).agents:
                return Caller(tenant, agent, token.actor)
            raise SkillcellError("not_found", f"Tenant {tenant} has no agent {quote(agent)}.", "See its policy.")
        raise SkillcellError(
            "forbidden",
            f"Only an agent calls skills, as itself, and this token is {token.actor}'s (rule role).",
            "Use the agent's token. An admin can call in its name with --agent, or the Skillcell-Agent header.",
            rule="role",
        )

    def permit(self, caller: Caller, skill: str, version: str | None) -> Permit:
        permit = self._permits(self._ledger.version, caller.tenant, caller.agent, skill, version)
        if permit.rule == "grant":
            # A grant can expire while the catalog stands still.
            rules.authorise(self._catalog.policy(caller.tenant), caller.agent, permit.release.manifest, self._now())
        return permit

    def _permit(self, _catalog_version: int, tenant: str, agent: str, name: str, version: str | None) -> Permit:
        skill = self._catalog.skill(tenant, name)
        if skill is None or not skill.releases:
            known = [release.manifest.name for release in self.callable(tenant, agent)]
            hint = did_you_mean(name, known) or "GET /v1/skills lists the skills that you may call."
            raise SkillcellError("not_found", f"There is no skill {quote(name)}.", hint)
        release = skill.resolve(version)
        # Authorised first, so that a stranger to the domain learns nothing of its versions.
        policy = self._catalog.policy(tenant)
        rule = rules.authorise(policy, agent, (release or skill.newest_first()[0]).manifest, self._now())
        if release is None:
            versions = ", ".join([one.manifest.version for one in skill.newest_first() if not one.revoked][:10])
            wanted = f"version {quote(version)}" if version else "stable version"
            raise SkillcellError("not_found", f"{name} has no {wanted}.", f"Its newest versions: {versions or 'none'}.")
        check_not_revoked(release)
        check_signer(release, self._catalog.trusted_keys(tenant))
        arguments = self._arguments(tenant, name, release.manifest.version)
        return Permit(release, rule, arguments, rules.conditions_on(policy, agent, release.manifest))

    def _compile(self, tenant: str, name: str, version: str) -> Arguments:
        return arguments_of(self._catalog.skills[tenant][name].releases[version].manifest)

    def callable(self, tenant: str, agent: str) -> list[Release]:
        """The current release of each skill that the agent may call."""
        found, policy = [], self._catalog.policy(tenant)
        for _, skill in sorted(self._catalog.skills.get(tenant, {}).items()):
            if (release := skill.resolve(None)) and not release.revoked:
                try:
                    rules.authorise(policy, agent, release.manifest, self._now())
                except SkillcellError:
                    continue
                found.append(release)
        return found
