"""The catalog in memory, built from verified changes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import TypeVar

from pydantic_core import to_json

from skillcell.contract import SkillcellError
from skillcell.contract.admin import Base
from skillcell.contract.errors import quote
from skillcell.contract.names import SYSTEM
from skillcell.core.catalog.change_log import ChangeLog
from skillcell.core.catalog.entries import (
    Canary,
    Change,
    Offer,
    PluginSkills,
    Promotions,
    PublisherKey,
    Release,
    Secret,
    Table,
    TenantStatus,
    Token,
)
from skillcell.core.catalog.versions import SkillVersions
from skillcell.core.policy.model import Policy

Record = TypeVar("Record")
_NEW_TOKEN = "An admin makes a token with `skillcell token create`."


class RefusedTokenError(SkillcellError):
    """A known token was refused. The error carries the token, so that its tenant's log can show the attempt."""

    def __init__(self, token: Token, why: SkillcellError) -> None:
        super().__init__(**dict(why.error))
        self.token = token


class Catalog:
    """All records, most of them by tenant and then by name."""

    def __init__(self) -> None:
        self.policies: dict[str, Policy] = {}
        # By the token's hash.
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
        # By tenant, about how large its records are as JSON.
        self.record_bytes: Counter[str] = Counter()
        # These two let a search index catch up: by tenant, which skills changed, and how often any key did.
        self.changed: dict[str, ChangeLog[str]] = {}
        self.key_changes = 0
        self._trusted: dict[str, Mapping[str, PublisherKey]] = {}

    def apply(self, change: Change) -> None:
        tenant, name, value = change.tenant, change.name, change.value
        if self.tenant_status.get(tenant) == "removed":
            return
        self.record_bytes[tenant] += self.added_bytes(change)
        match change.table:
            case "policy":
                self.policies[tenant] = value
            case "token":
                self.tokens[name] = value
            case "key":
                self.keys.setdefault(tenant, {})[name] = value
                self._keys_changed()
            case "base":
                self.bases[name] = value
            case "secret":
                _put(self.secrets, change)
            case "canary":
                _put(self.canaries, change)
            case "offer":
                _put(self.offers, change)
            case "plugin":
                self.plugins.setdefault(tenant, {})[name] = value.names
            case "tenant":
                self.tenant_status[tenant] = value
                if value == "removed":
                    self._forget(tenant)
            case "release" | "current" | "stage":
                self._apply_to_skill(change)

    def added_bytes(self, change: Change) -> int:
        """By how much the change would make its tenant's records grow. It is negative if they would shrink."""
        tenant, name, value = change.tenant, change.name, change.value
        match change.table:
            case "policy":
                return _bytes_of(value) - _bytes_of(self.policies.get(tenant))
            case "token":
                return _bytes_of(value) - _bytes_of(self.tokens.get(name))
            case "key" | "secret" | "canary" | "offer":
                return _bytes_of(value) - _bytes_of(self.records_in(change.table, tenant).get(name))
            case "release":
                known = self.release(tenant, name, value.manifest.version)
                return _bytes_of(value.manifest) - _bytes_of(known.manifest if known else None)
            case "current" if skill := self.skill(tenant, name):
                return _bytes_of(value.promoted) - _bytes_of(skill.promoted)
        return 0

    def records_in(self, table: Table, tenant: str) -> Mapping[str, object]:
        """A tenant's keys, secrets, canaries or offers, by name."""
        return self._plain_tables()[table].get(tenant, {})

    def _plain_tables(self) -> dict[Table, Mapping[str, Mapping[str, object]]]:
        return {"key": self.keys, "secret": self.secrets, "canary": self.canaries, "offer": self.offers}

    def _apply_to_skill(self, change: Change) -> None:
        tenant, name, value = change.tenant, change.name, change.value
        skill = self.skill(tenant, name) or SkillVersions()
        if change.table == "release":
            skill.put(value)
            self.skills.setdefault(tenant, {})[name] = skill
            if plugin := value.manifest.plugin:
                members = self.plugins.setdefault(tenant, {})
                members[plugin] = tuple(dict.fromkeys((*members.get(plugin, ()), name)))
        elif change.table == "current":
            skill.promoted = value.promoted
        elif release := skill.releases.get(value.version):
            skill.put(release.model_copy(update={"stage": value.stage, "reason": value.reason}))
        if skill.releases:
            self.changed.setdefault(tenant, ChangeLog()).add(name)

    def _forget(self, tenant: str) -> None:
        tables = (self.changed, self.policies, self.keys, self.secrets, self.skills, self.plugins, self.canaries)
        for table in (*tables, self.offers, self.record_bytes):
            table.pop(tenant, None)
        self.tokens = {hashed: token for hashed, token in self.tokens.items() if token.tenant != tenant}
        self._keys_changed()

    def _keys_changed(self) -> None:
        self._trusted = {}
        self.key_changes += 1

    def drop_tokens(self, expired_before: datetime) -> None:
        """A token with no expiry stays even if it is revoked.

        Only the first operator's has none. A dispatcher makes that one when the catalog has no token at all, so its
        record is what keeps it from being made again.
        """
        kept = dict(self._kept_tokens(expired_before))
        for hashed in self.tokens.keys() - kept.keys():
            token = self.tokens[hashed]
            self.record_bytes[token.tenant or SYSTEM] -= _bytes_of(token)
        self.tokens = kept

    def _kept_tokens(self, expired_before: datetime) -> Iterator[tuple[str, Token]]:
        return ((hashed, token) for hashed, token in self.tokens.items() if not token.expired_before(expired_before))

    def as_changes(self, tokens_expired_before: datetime) -> Iterator[Change]:
        """The changes that build this catalog from an empty one, in the same order, without long-expired tokens."""
        for tenant, status in self.tenant_status.items():
            yield Change("tenant", tenant, tenant, status)
        for tenant, policy in self.policies.items():
            yield Change("policy", tenant, tenant, policy)
        for hashed, token in self._kept_tokens(tokens_expired_before):
            yield Change("token", token.tenant or SYSTEM, hashed, token)
        for name, base in self.bases.items():
            yield Change("base", SYSTEM, name, base)
        for table, by_tenant in self._plain_tables().items():
            for tenant, name, record in _records(by_tenant):
                yield Change(table, tenant, name, record)
        for tenant, name, members in _records(self.plugins):
            yield Change("plugin", tenant, name, PluginSkills(names=members))
        for tenant, name, skill in _records(self.skills):
            for release in skill.releases.values():
                yield Change("release", tenant, name, release)
            yield Change("current", tenant, name, Promotions(promoted=skill.promoted))

    def replace_with(self, newer: "Catalog") -> None:
        """Take over the content of a newer catalog, which must not be used afterwards."""
        newer.key_changes = self.key_changes + 1
        # The logs go on from where they are, so that an index takes in only the skills that differ.
        newer.changed = {tenant: self.changed.get(tenant, ChangeLog()).copy() for tenant in newer.skills}
        for tenant, name, skill in list(_records(newer.skills)):
            known = self.skill(tenant, name)
            if known and (known.releases, known.promoted) == (skill.releases, skill.promoted):
                newer.skills[tenant][name] = known
            else:
                newer.changed[tenant].add(name)
        # One assignment, so that no other thread sees some tables replaced and others not.
        self.__dict__ = newer.__dict__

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
        """The tenant that a request is about. One that the token may not see is refused as if it did not exist.

        With `system`, an operator may also name the system's own scope.
        """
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
        """The operator's keys and the tenant's. If both have a key, a revoked record wins, or else the tenant's."""
        found = [*self.keys.get(SYSTEM, {}).values(), *self.keys.get(tenant, {}).values()]
        return {key.id: key for key in sorted(found, key=lambda key: key.revoked)}

    def trusted_keys(self, tenant: str) -> Mapping[str, PublisherKey]:
        # The cache is taken before the keys are read. If they change meanwhile, the stale result goes into a cache
        # that has already been replaced.
        cache = self._trusted
        if tenant not in cache:
            cache[tenant] = {key_id: key for key_id, key in self.known_keys(tenant).items() if not key.revoked}
        return cache[tenant]

    def keys_for(self, release: Release) -> Mapping[str, PublisherKey]:
        """The keys that may sign a release. For an installed one: the key that was reviewed, if nobody revoked it."""
        tenant = release.manifest.tenant
        if release.origin is None:
            return self.trusted_keys(tenant)
        key = self.trusted_keys(release.origin).get(release.signer)
        installers_record = self.known_keys(tenant).get(release.signer)
        if key is None or (installers_record and installers_record.revoked):
            return {}
        return {key.id: key}

    def authenticate(self, hashed: str | None) -> Token:
        token = self.tokens.get(hashed or "")
        if token is None:
            problem = "The token is not known." if hashed else "The request has no bearer token."
            raise SkillcellError("unauthenticated", problem, f"Send `Authorization: Bearer TOKEN`. {_NEW_TOKEN}")
        if not token.live:
            problem = f"The token {'was revoked' if token.revoked else 'has expired'}."
            raise RefusedTokenError(token, SkillcellError("unauthenticated", problem, _NEW_TOKEN))
        # An auditor can still read the log of a suspended tenant.
        if token.tenant in self.tenant_status and token.role != "auditor":
            try:
                self.check_active(token.tenant)
            except SkillcellError as error:
                raise RefusedTokenError(token, error) from None
        return token


def _bytes_of(record: object) -> int:
    return len(to_json(record)) if record else 0


def _records(table: Mapping[str, Mapping[str, Record]]) -> Iterator[tuple[str, str, Record]]:
    for tenant, records in table.items():
        for name, record in records.items():
            yield tenant, name, record


def _put(table: dict[str, dict[str, Record]], change: Change) -> None:
    """The tenant's records are replaced rather than changed, because other threads walk them."""
    records = dict(table.get(change.tenant, {}))
    records.pop(change.name, None)
    if change.value is not None:
        records[change.name] = change.value
    table[change.tenant] = records


def unknown_tenant(tenant: str) -> SkillcellError:
    hint = "An operator makes a tenant by applying its policy with `skillcell policy apply`."
    return SkillcellError("not_found", f"There is no tenant {quote(tenant)}.", hint)
