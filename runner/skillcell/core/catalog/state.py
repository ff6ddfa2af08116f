"""The catalog in memory, built from verified changes."""

from collections.abc import Mapping
from typing import TypeVar

from skillcell.contract import SkillcellError
from skillcell.contract.admin import Base
from skillcell.contract.errors import quote
from skillcell.contract.names import SYSTEM
from skillcell.core.catalog.entries import (
    Canary,
    Change,
    Offer,
    Promotions,
    PublisherKey,
    Release,
    Secret,
    StageChange,
    TenantStatus,
    Token,
)
from skillcell.core.catalog.versions import SkillVersions
from skillcell.core.policy.model import Policy

Entry = TypeVar("Entry", Secret, Canary, Offer)
_NEW_TOKEN = "An admin makes a token with `skillcell token create`."


class RefusedTokenError(SkillcellError):
    """It names the token, so that its tenant's log shows the attempt."""

    def __init__(self, token: Token, why: SkillcellError) -> None:
        super().__init__(**dict(why.error))
        self.token = token


class Catalog:
    def __init__(self) -> None:
        self.policies: dict[str, Policy] = {}
        self.tokens: dict[str, Token] = {}
        self.keys: dict[str, dict[str, PublisherKey]] = {}
        self.secrets: dict[str, dict[str, Secret]] = {}
        self.bases: dict[str, Base] = {}
        self.skills: dict[str, dict[str, SkillVersions]] = {}
        # By tenant and plugin, every skill that it has had.
        self.plugins: dict[str, dict[str, tuple[str, ...]]] = {}
        self.canaries: dict[str, dict[str, Canary]] = {}
        self.offers: dict[str, dict[str, Offer]] = {}
        self.tenant_status: dict[str, TenantStatus] = {}
        # By tenant, the name of each skill as it changed, so that an index can catch up.
        self.changed: dict[str, list[str]] = {}
        self.key_changes = 0
        self._trusted: dict[str, Mapping[str, PublisherKey]] = {}

    def apply(self, change: Change) -> None:
        tenant, name, value = change.tenant, change.name, change.value
        if self.tenant_status.get(tenant) == "removed":
            return
        match change.table:
            case "policy":
                self.policies[tenant] = Policy.model_validate(value)
            case "token":
                self.tokens[name] = Token.model_validate(value)
            case "key":
                self.keys.setdefault(tenant, {})[name] = PublisherKey.model_validate(value)
                self._trusted, self.key_changes = {}, self.key_changes + 1
            case "base":
                self.bases[name] = Base.model_validate(value)
            case "secret":
                _put(self.secrets, change, Secret)
            case "canary":
                _put(self.canaries, change, Canary)
            case "offer":
                _put(self.offers, change, Offer)
            case "tenant":
                self.tenant_status[tenant] = value
                if value == "removed":
                    self._forget(tenant)
            case _:
                self._apply_to_skill(change)

    def _apply_to_skill(self, change: Change) -> None:
        tenant, name = change.tenant, change.name
        skill = self.skill(tenant, name) or SkillVersions()
        if change.table == "release":
            skill.put(release := Release.model_validate(change.value))
            self.skills.setdefault(tenant, {})[name] = skill
            if plugin := release.manifest.plugin:
                members = self.plugins.setdefault(tenant, {})
                members[plugin] = tuple(dict.fromkeys((*members.get(plugin, ()), name)))
        elif change.table == "current":
            skill.promoted = Promotions.model_validate(change.value).promoted
        elif (staged := StageChange.model_validate(change.value)).version in skill.releases:
            skill.put(skill.releases[staged.version].model_copy(update=staged.model_dump(exclude={"version"})))
        if skill.releases:
            self.changed.setdefault(tenant, []).append(name)

    def _forget(self, tenant: str) -> None:
        tables = (self.changed, self.policies, self.keys, self.secrets, self.skills, self.plugins, self.canaries)
        for table in (*tables, self.offers):
            table.pop(tenant, None)
        self.tokens = {hashed: token for hashed, token in self.tokens.items() if token.tenant != tenant}
        self._trusted, self.key_changes = {}, self.key_changes + 1

    def skill(self, tenant: str, name: str) -> SkillVersions | None:
        return self.skills.get(tenant, {}).get(name)

    def release(self, tenant: str, name: str, version: str) -> Release | None:
        skill = self.skill(tenant, name)
        return skill.releases.get(version) if skill else None

    def secret(self, tenant: str, domain: str, name: str) -> Secret | None:
        return self.secrets.get(tenant, {}).get(f"{domain}/{name}")

    def policy(self, tenant: str) -> Policy:
        if policy := self.policies.get(tenant):
            return policy
        raise unknown_tenant(tenant)

    def is_active(self, tenant: str) -> bool:
        return self.tenant_status.get(tenant, "active") == "active"

    def check_active(self, tenant: str) -> None:
        if self.tenant_status.get(tenant) == "suspended":
            message = f"Tenant {tenant} is suspended (rule suspended)."
            raise SkillcellError("forbidden", message, "Ask the operator.", rule="suspended")

    def tenant_for(self, token: Token, named: str | None, system: bool = False) -> str:
        """The tenant that a request is about. Another tenant looks as if it did not exist."""
        if token.tenant is None and system and named == SYSTEM:
            return SYSTEM
        if token.tenant is None and named is None and len(self.policies) != 1:
            if not self.policies:
                raise SkillcellError("not_found", "There is no tenant yet.", "Make one with `skillcell policy apply`.")
            hint = f"Give --tenant: {', '.join(sorted(self.policies)[:10])}."
            raise SkillcellError("invalid_request", "The request names no tenant.", hint)
        tenant = named or token.tenant or next(iter(self.policies), "")
        if token.tenant not in (None, tenant):
            raise unknown_tenant(tenant)
        return self.policy(tenant).tenant

    def known_keys(self, tenant: str) -> Mapping[str, PublisherKey]:
        """The operator's keys, and over them the tenant's. A revocation in either place holds for this tenant."""
        found = [*self.keys.get(SYSTEM, {}).values(), *self.keys.get(tenant, {}).values()]
        return {key.id: key for key in sorted(found, key=lambda key: key.revoked)}

    def trusted_keys(self, tenant: str) -> Mapping[str, PublisherKey]:
        # Taken first: a change to the keys replaces it, and what is worked out meanwhile is dropped with it.
        cache = self._trusted
        if tenant not in cache:
            cache[tenant] = {key_id: key for key_id, key in self.known_keys(tenant).items() if not key.revoked}
        return cache[tenant]

    def keys_for(self, release: Release) -> Mapping[str, PublisherKey]:
        """An installed release rests on the one key that was reviewed, while neither tenant has revoked it."""
        tenant = release.manifest.tenant
        if release.origin is None:
            return self.trusted_keys(tenant)
        key, own = self.trusted_keys(release.origin).get(release.signer), self.known_keys(tenant).get(release.signer)
        return {key.id: key} if key and not (own and own.revoked) else {}

    def authenticate(self, hashed: str | None) -> Token:
        token = self.tokens.get(hashed or "")
        if token is None:
            problem = "The token is not known." if hashed else "The request has no bearer token."
            raise SkillcellError("unauthenticated", problem, f"Send `Authorization: Bearer TOKEN`. {_NEW_TOKEN}")
        if not token.live:
            problem = f"The token {'was revoked' if token.revoked else 'has expired'}."
            raise RefusedTokenError(token, SkillcellError("unauthenticated", problem, _NEW_TOKEN))
        if token.tenant in self.tenant_status and token.role != "auditor":
            try:
                self.check_active(token.tenant)
            except SkillcellError as error:
                raise RefusedTokenError(token, error) from None
        return token


def _put(table: dict[str, dict[str, Entry]], change: Change, model: type[Entry]) -> None:
    """Replaced rather than changed, because other threads read it."""
    rest = {name: entry for name, entry in table.get(change.tenant, {}).items() if name != change.name}
    table[change.tenant] = rest if change.value is None else rest | {change.name: model.model_validate(change.value)}


def unknown_tenant(tenant: str) -> SkillcellError:
    hint = "An operator makes a tenant by applying its policy with `skillcell policy apply`."
    return SkillcellError("not_found", f"There is no tenant {quote(tenant)}.", hint)
