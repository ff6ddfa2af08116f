"""Finds the release that a call means, and authorises the agent for it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import did_you_mean, quote
from skillcell.contract.manifest import Manifest
from skillcell.core.catalog import rights
from skillcell.core.catalog.entries import Canary, Release
from skillcell.core.catalog.groups import ReleaseGroup
from skillcell.core.catalog.verification import check_signer
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.policy import rules
from skillcell.core.policy.conditions import Condition
from skillcell.core.schema import cost
from skillcell.core.schema.arguments import Arguments
from skillcell.core.schema.contracts import arguments_of
from skillcell.core.schema.lazy import LazyProperty
from skillcell.dispatcher.identity import Caller
from skillcell.dispatcher.work.threads import FairThreads

# What one comparison of a condition weighs, on the scale of `core/schema/cost.py`.
_COMPARISON_WEIGHT = 50


class ArgumentSchema:
    """The schema of a release's arguments. Each form is made on first use: a heavy one is compiled only in a helper."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest

    @LazyProperty
    def json(self) -> bytes:
        return to_json(self._manifest.parameters)

    @LazyProperty
    def weight(self) -> float:
        return cost.weight_of(self._manifest.parameters)

    @LazyProperty
    def compiled(self) -> Arguments:
        return arguments_of(self._manifest)


@dataclass(frozen=True, slots=True)
class Permit:
    """An agent's right to call one release, with all that is needed to check a call's arguments."""

    release: Release
    # The rule that allows it.
    rule: str
    schema: ArgumentSchema
    conditions: rules.Conditions = ()
    # A canary that this call may go to instead, and the permit for its release.
    canary: Canary | None = None
    canary_permit: "Permit | None" = None

    @property
    def arguments(self) -> Arguments:
        return self.schema.compiled

    @property
    def weight(self) -> float:
        """What the schema and the conditions can cost for each value. Only a path with a `*` meets many values."""
        weight = self.schema.weight
        for _, condition in self.conditions:
            for path, test in condition.when.items():
                one_value = _COMPARISON_WEIGHT + len(test.one_of or ()) + len(test.not_one_of or ())
                weight += one_value if "*" in path else one_value / 100
        return weight

    def restriction(self, args: object) -> tuple[str, Condition] | None:
        """The condition that asks for an approval of these arguments, with its rule. Raises if one denies them."""
        return rules.restriction(self.conditions, self.release.manifest.name, args) if self.conditions else None


@dataclass(frozen=True, slots=True)
class _TenantCaches:
    """Each tenant has its own, so that no tenant can push out another's entries."""

    permit: Callable[[int, str, str, str | None], Permit]
    # A change to the catalog leaves these, which are what is slow to make.
    schema: Callable[[str, str], ArgumentSchema]


class Authorizer:
    """Answers from the catalog in memory, and caches each permit until the catalog changes."""

    def __init__(self, ledger: Ledger, threads: FairThreads, now: Callable[[], float]) -> None:
        self._ledger, self._catalog, self._threads, self._now = ledger, ledger.catalog, threads, now
        self._caches: dict[str, _TenantCaches] = {}

    def _caches_of(self, tenant: str) -> _TenantCaches:
        if caches := self._caches.get(tenant):
            return caches
        for removed in self._caches.keys() - self._catalog.policies.keys():
            self._caches.pop(removed, None)
        cached = lru_cache(limits.CACHED_PERMITS)
        caches = _TenantCaches(cached(partial(self._permit, tenant)), cached(partial(self._schema, tenant)))
        return self._caches.setdefault(tenant, caches)

    async def permit_on_loop(self, caller: Caller, skill: str, version: str | None) -> Permit:
        """The hint for an unknown name compares it with every skill's, so that case goes to a thread."""
        if self._catalog.skill(caller.tenant, skill) is None:
            return await self._threads.run(caller.tenant, caller.agent, self.permit, caller, skill, version)
        return self.permit(caller, skill, version)

    def permit(self, caller: Caller, skill: str, version: str | None) -> Permit:
        permit = self._caches_of(caller.tenant).permit(self._ledger.version, caller.agent, skill, version)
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

    def _permit(self, tenant: str, _ledger_version: int, agent: str, name: str, version: str | None) -> Permit:
        catalog, policy = self._catalog, self._catalog.policy(tenant)
        catalog.check_active(tenant)
        skill = catalog.skill(tenant, name)
        if skill is None:
            raise self._no_such_skill(tenant, agent, name)
        release, rule = rights.permit(catalog, policy, agent, skill, version, self._now())
        schema_of = self._caches_of(tenant).schema
        schema = schema_of(name, release.manifest.version)
        permit = Permit(release, rule, schema, rules.conditions_on(policy, agent, release.manifest))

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
        canary_permit = replace(permit, release=new, schema=schema_of(name, canary.version))
        return replace(permit, canary=canary, canary_permit=canary_permit)

    def _no_such_skill(self, tenant: str, agent: str, name: str) -> SkillcellError:
        if "@" in name:
            hint = "Give the name alone, and the version as `version` or --version."
        else:
            known = [release.manifest.name for release in self._callable(tenant, agent)]
            hint = did_you_mean(name, known) or "GET /v1/skills lists the skills that you may call."
        return SkillcellError("not_found", f"There is no skill {quote(name)}.", hint)

    def _schema(self, tenant: str, name: str, version: str) -> ArgumentSchema:
        return ArgumentSchema(self._catalog.skills[tenant][name].releases[version].manifest)
