"""The catalog in memory, built from verified changes."""

from collections.abc import Mapping

from semantic_version import NpmSpec, Version

from skillcell.catalog.entries import Change, Current, PublisherKey, Release, Secret, Token
from skillcell.contract import SkillcellError
from skillcell.contract.admin import Base
from skillcell.contract.errors import quote
from skillcell.contract.names import SYSTEM
from skillcell.policy.model import Policy

_NEW_TOKEN = "An admin makes a token with `skillcell token create`."


class SpentTokenError(SkillcellError):
    """It names the token, so that its tenant's log shows the attempt."""

    def __init__(self, token: Token) -> None:
        super().__init__(
            "unauthenticated", f"The token {'was revoked' if token.revoked else 'has expired'}.", _NEW_TOKEN
        )
        self.token = token


class Skill:
    """The releases under one name."""

    def __init__(self) -> None:
        self.releases: dict[str, Release] = {}
        self.major: int | None = None

    def newest_first(self) -> list[Release]:
        return [self.releases[version] for version in sorted(self.releases, key=Version, reverse=True)]

    def resolve(self, wanted: str | None) -> Release | None:
        """An exact version is returned even if it is revoked, so that the refusal can say so."""
        if wanted in self.releases:
            return self.releases[wanted]
        try:
            spec = NpmSpec(wanted or ("*" if self.major is None else f"{self.major}.x"))
        except (ValueError, AttributeError, TypeError) as error:
            hint = "Give an exact version such as 1.2.0, or a range such as ^1.2.0."
            raise SkillcellError("invalid_request", f"{quote(wanted)} is no version or range.", hint) from error
        matching = [release for release in self.newest_first() if Version(release.manifest.version) in spec]
        return min(matching, key=lambda release: release.revoked, default=None)


class Catalog:
    def __init__(self) -> None:
        self.policies: dict[str, Policy] = {}
        self.tokens: dict[str, Token] = {}
        self.keys: dict[str, dict[str, PublisherKey]] = {}
        self.secrets: dict[str, dict[str, Secret]] = {}
        self.bases: dict[str, Base] = {}
        self.skills: dict[str, dict[str, Skill]] = {}
        # By tenant, the name of each skill as it changed, so that an index can catch up.
        self.changed: dict[str, list[str]] = {}

    def apply(self, change: Change) -> None:
        tenant, name, value = change.tenant, change.name, change.value
        match change.table:
            case "policy":
                self.policies[tenant] = Policy.model_validate(value)
            case "token":
                self.tokens[name] = Token.model_validate(value)
            case "key":
                self.keys.setdefault(tenant, {})[name] = PublisherKey.model_validate(value)
            case "base":
                self.bases[name] = Base.model_validate(value)
            case "secret" if value is None:
                self.secrets.get(tenant, {}).pop(name, None)
            case "secret":
                self.secrets.setdefault(tenant, {})[name] = Secret.model_validate(value)
            case "release":
                release = Release.model_validate(value)
                self._skill(tenant, name).releases[release.manifest.version] = release
            case "current":
                self._skill(tenant, name).major = Current.model_validate(value).major
        if change.table in ("release", "current"):
            self.changed.setdefault(tenant, []).append(name)

    def _skill(self, tenant: str, name: str) -> Skill:
        return self.skills.setdefault(tenant, {}).setdefault(name, Skill())

    def skill(self, tenant: str, name: str) -> Skill | None:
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

    def tenant_for(self, token: Token, named: str | None, system: bool = False) -> str:
        """The tenant that a request is about. Another tenant looks as if it did not exist."""
        if token.tenant is None and system and named == SYSTEM:
            return SYSTEM
        if token.tenant is None and named is None and len(self.policies) != 1:
            hint = f"Give --tenant: {', '.join(sorted(self.policies)[:10]) or 'apply a policy first'}."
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
        return {key_id: key for key_id, key in self.known_keys(tenant).items() if not key.revoked}

    def authenticate(self, hashed: str | None) -> Token:
        token = self.tokens.get(hashed or "")
        if token is None:
            problem = "The token is not known." if hashed else "The request has no bearer token."
            raise SkillcellError("unauthenticated", problem, f"Send `Authorization: Bearer TOKEN`. {_NEW_TOKEN}")
        if not token.live:
            raise SpentTokenError(token)
        return token


def unknown_tenant(tenant: str) -> SkillcellError:
    hint = "An operator makes a tenant by applying its policy with `skillcell policy apply`."
    return SkillcellError("not_found", f"There is no tenant {quote(tenant)}.", hint)
