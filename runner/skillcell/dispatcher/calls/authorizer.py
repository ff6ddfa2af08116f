"""Finds the release that a call means, and authorises the agent for it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

from skillcell.contract import SkillcellError
from skillcell.contract.errors import did_you_mean, quote
from skillcell.core.catalog import rights
from skillcell.core.catalog.entries import Canary, Release
from skillcell.core.catalog.groups import ReleaseGroup
from skillcell.core.catalog.verification import check_signer
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.policy import rules
from skillcell.core.policy.conditions import Condition
from skillcell.core.schema.arguments import Arguments
from skillcell.core.schema.contracts import arguments_of
from skillcell.dispatcher.identity import Caller


@dataclass(frozen=True, slots=True)
class Permit:
    """An agent's right to call one release, with all that is needed to check a call's arguments."""

    release: Release
    # The rule that allows it.
    rule: str
    arguments: Arguments
    conditions: rules.Conditions = ()
    # A canary that this call may go to instead, and the permit for its release.
    canary: Canary | None = None
    canary_permit: "Permit | None" = None

    def restriction(self, args: object) -> tuple[str, Condition] | None:
        """The condition that asks for an approval of these arguments, with its rule. Raises if one denies them."""
        return rules.restriction(self.conditions, self.release.manifest.name, args) if self.conditions else None


class Authorizer:
    """Answers from the catalog in memory, and caches each permit until the catalog changes."""

    def __init__(self, ledger: Ledger, now: Callable[[], float]) -> None:
        self._ledger, self._catalog, self._now = ledger, ledger.catalog, now
        self._cached_permit = lru_cache(4096)(self._permit)
        self._cached_arguments = lru_cache(4096)(self._compile_arguments)

    def permit(self, caller: Caller, skill: str, version: str | None) -> Permit:
        permit = self._cached_permit(self._ledger.version, caller.tenant, caller.agent, skill, version)
        if permit.rule == "grant":
            # A grant can expire without any change to the catalog.
            rules.authorise(self._catalog.policy(caller.tenant), caller.agent, permit.release.manifest, self._now())
        return permit

    def callable_releases(self, caller: Caller) -> list[Release]:
        """The current release of each skill that the agent may call."""
        return self._callable(caller.tenant, caller.agent)

    def _callable(self, tenant: str, agent: str) -> list[Release]:
        found = rights.callable_releases(self._catalog, self._catalog.policy(tenant), agent, self._now())
        return [release for release, _ in found]

    def _permit(self, _ledger_version: int, tenant: str, agent: str, name: str, version: str | None) -> Permit:
        catalog, policy = self._catalog, self._catalog.policy(tenant)
        catalog.check_active(tenant)
        skill = catalog.skill(tenant, name)
        if skill is None:
            raise self._no_such_skill(tenant, agent, name)
        release, rule = rights.permit(catalog, policy, agent, skill, version, self._now())
        arguments = self._cached_arguments(tenant, name, release.manifest.version)
        permit = Permit(release, rule, arguments, rules.conditions_on(policy, agent, release.manifest))

        # The call may go to a canary of this release, if the canary's release is one that the agent could have named.
        canary = catalog.canaries.get(tenant, {}).get(release.manifest.group)
        if canary is None or canary.baseline != release.manifest.version:
            return permit
        new = skill.releases.get(canary.version)
        if new is None or not ReleaseGroup.of(catalog, tenant, canary.name).runs(canary):
            return permit
        if not (rights.matches(new, version) and rights.matches(new, skill.pin(policy.agents[agent]))):
            return permit
        try:
            rules.authorise(policy, agent, new.manifest, self._now())
            check_signer(new, catalog.keys_for(new))
        except SkillcellError:
            return permit
        canary_permit = replace(permit, release=new, arguments=self._cached_arguments(tenant, name, canary.version))
        return replace(permit, canary=canary, canary_permit=canary_permit)

    def _no_such_skill(self, tenant: str, agent: str, name: str) -> SkillcellError:
        if "@" in name:
            hint = "Give the name alone, and the version as `version` or --version."
        else:
            known = [release.manifest.name for release in self._callable(tenant, agent)]
            hint = did_you_mean(name, known) or "GET /v1/skills lists the skills that you may call."
        return SkillcellError("not_found", f"There is no skill {quote(name)}.", hint)

    def _compile_arguments(self, tenant: str, name: str, version: str) -> Arguments:
        return arguments_of(self._catalog.skills[tenant][name].releases[version].manifest)
