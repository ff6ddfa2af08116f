"""Finds the release that a call means, and authorises it. Verdicts are cached until the catalog changes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

from skillcell.contract import SkillcellError
from skillcell.contract.errors import did_you_mean, quote
from skillcell.core.catalog import rights
from skillcell.core.catalog.entries import Canary, Release
from skillcell.core.catalog.groups import ReleaseGroup
from skillcell.core.catalog.releases import check_signer
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.policy import rules
from skillcell.core.policy.conditions import Condition
from skillcell.core.schema.arguments import Arguments
from skillcell.core.schema.contracts import arguments_of
from skillcell.dispatcher.identity import Caller


@dataclass(frozen=True, slots=True)
class Permit:
    release: Release
    rule: str
    arguments: Arguments
    conditions: rules.Conditions = ()
    # A canary that this call may go to instead, and its permit.
    canary: Canary | None = None
    diverted: "Permit | None" = None

    def restriction(self, args: object) -> tuple[str, Condition] | None:
        return rules.restriction(self.conditions, self.release.manifest.name, args) if self.conditions else None


class Authorizer:
    def __init__(self, ledger: Ledger, now: Callable[[], float]) -> None:
        self._now = now
        self._ledger, self._catalog = ledger, ledger.catalog
        self._permits = lru_cache(4096)(self._permit)
        self._arguments = lru_cache(4096)(self._compile)

    def permit(self, caller: Caller, skill: str, version: str | None) -> Permit:
        permit = self._permits(self._ledger.version, caller.tenant, caller.agent, skill, version)
        if permit.rule == "grant":
            # A grant can expire while the catalog stands still.
            rules.authorise(self._catalog.policy(caller.tenant), caller.agent, permit.release.manifest, self._now())
        return permit

    def _permit(self, _catalog_version: int, tenant: str, agent: str, name: str, version: str | None) -> Permit:
        catalog, policy = self._catalog, self._catalog.policy(tenant)
        catalog.check_active(tenant)
        if (skill := catalog.skill(tenant, name)) is None:
            known = [release.manifest.name for release in self.callable(tenant, agent)]
            hint = did_you_mean(name, known) or "GET /v1/skills lists the skills that you may call."
            hint = "Give the name alone, and the version as `version` or --version." if "@" in name else hint
            raise SkillcellError("not_found", f"There is no skill {quote(name)}.", hint)
        release, rule = rights.permit(catalog, policy, agent, skill, version, self._now())
        arguments = self._arguments(tenant, name, release.manifest.version)
        permit = Permit(release, rule, arguments, rules.conditions_on(policy, agent, release.manifest))
        canary = catalog.canaries.get(tenant, {}).get(release.manifest.group)
        if not (canary and canary.baseline == release.manifest.version):
            return permit
        new = skill.releases.get(canary.version)
        allowed = new and all(rights.matches(new, one) for one in (version, skill.pin(policy.agents[agent])))
        if not (new and allowed and ReleaseGroup.of(catalog, tenant, canary.name).runs(canary)):
            return permit
        try:
            rules.authorise(policy, agent, new.manifest, self._now())
            check_signer(new, catalog.keys_for(new))
        except SkillcellError:
            return permit
        diverted = replace(permit, release=new, arguments=self._arguments(tenant, name, canary.version))
        return replace(permit, canary=canary, diverted=diverted)

    def _compile(self, tenant: str, name: str, version: str) -> Arguments:
        return arguments_of(self._catalog.skills[tenant][name].releases[version].manifest)

    def callable(self, tenant: str, agent: str) -> list[Release]:
        """The current release of each skill that the agent may call."""
        return [one for one, _ in rights.callable(self._catalog, self._catalog.policy(tenant), agent, self._now())]
