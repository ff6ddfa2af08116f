"""Decides who may pull and push which images in the built-in registry."""

import hmac

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import quote
from skillcell.contract.names import SYSTEM
from skillcell.contract.service import RegistryToken
from skillcell.core.catalog.entries import Token
from skillcell.core.events.stream import EventWriter
from skillcell.core.events.types import RegistryAccessed
from skillcell.core.registry.tokens import WORKER_USER, Issuer, parse_scopes
from skillcell.core.settings import DispatcherSettings


class RegistryTokenService:
    """Issues the registry's tokens. A worker only pulls, and a tenant's admin reaches only that tenant's skills."""

    def __init__(self, settings: DispatcherSettings, issuer: Issuer, events: EventWriter) -> None:
        self._worker_password = settings.worker_password.get_secret_value().encode()
        self._external_registry = bool(settings.external_registry_url)
        self._issuer = issuer
        self._events = events

    def is_worker(self, user: str, password: str) -> bool:
        return user == WORKER_USER and hmac.compare_digest(password.encode(), self._worker_password)

    def issue(self, admin: Token | None, scopes: list[str]) -> RegistryToken:
        """A token for the part of `scopes` that is allowed. With no admin, it is for a worker."""
        if self._external_registry:
            hint = "Set SKILLCELL_PUSH_USER and SKILLCELL_PUSH_PASSWORD to your own account there."
            raise SkillcellError("conflict", "This installation keeps its images in an external registry.", hint)
        asked = [(repository, sorted(set(actions))) for repository, actions in parse_scopes(scopes)]
        granted = [(repository, sorted(_allowed(admin, repository) & set(actions))) for repository, actions in asked]
        narrowed = granted != asked
        if admin and (narrowed or any("push" in actions for _, actions in granted)):
            accessed = RegistryAccessed(granted=quote(granted), asked=quote(asked) if narrowed else None)
            self._events.record(admin.tenant or SYSTEM, accessed, actor=admin.actor)
        token = self._issuer.issue(admin.actor if admin else WORKER_USER, granted)
        return RegistryToken(token=token, expires_in=limits.REGISTRY_TOKEN_S)


def _allowed(admin: Token | None, repository: str) -> set[str]:
    if admin is None:
        return {"pull"} if repository.startswith("skills/") else set()
    if admin.tenant is None or repository.startswith(f"skills/{admin.tenant}/"):
        return {"pull", "push"}
    return {"pull"} if repository.startswith("bases/") else set()
