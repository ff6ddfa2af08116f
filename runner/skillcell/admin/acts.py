"""How an admin's act is made: decided on the current catalog, signed and audited in one write."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from skillcell.catalog.entries import Change, Release, Token
from skillcell.catalog.ledger import Commit, Ledger
from skillcell.catalog.state import Catalog
from skillcell.contract import SkillcellError
from skillcell.signing.box import Box
from skillcell.store import events
from skillcell.store.replication import Replication


@dataclass(frozen=True)
class Act:
    tenant: str
    type: str
    changes: list[Change]
    facts: dict[str, object] = field(default_factory=dict)
    payload: bytes = b""
    # In place of whoever acts, where they are of another tenant.
    actor: str | None = None


class Acts:
    def __init__(self, ledger: Ledger, box: Box, root_key_hex: str, replication: Replication) -> None:
        self._ledger, self._box, self._replication = ledger, box, replication
        self._root = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(root_key_hex))
        self.catalog = ledger.catalog

    def commit(self, by: Token | None, decide: Callable[[Catalog], Iterable[Act]]) -> list[Act]:
        """All that `decide` returns happens, or none of it. It is asked again if another admin came first."""
        acts: list[Act] = []

        def event(act: Act) -> bytes:
            who = {"actor": by.actor, "token_id": by.id} if by and not act.actor else {"actor": act.actor or "system"}
            trust = self._ledger.version + 1
            return events.seal(self._box, act.tenant, act.type, act.payload, **who, trust=trust, **act.facts)

        def sealed(catalog: Catalog) -> Commit:
            acts[:] = decide(catalog)
            return [change for act in acts for change in act.changes], list(map(event, acts))

        self._ledger.commit(self._root, sealed, self._replication)
        return acts

    def scrub(self, tenant: str) -> None:
        self._ledger.scrub(self._root, tenant)


def about(release: Release, type: str, changes: list[Change], **facts: object) -> Act:
    manifest = release.manifest
    known = manifest.model_dump(include={"version", "domain", "plugin", "permissions"})
    named = {"skill": manifest.name, "digest": release.digest, "signer": release.signer, "origin": release.origin}
    return Act(manifest.tenant, type, changes, named | known | facts)


def require_role(token: Token, *roles: str) -> None:
    if token.role not in roles:
        message = f"This needs the role {' or '.join(roles)}, and the token is {token.actor}'s (rule role)."
        raise SkillcellError("forbidden", message, "Use a token with that role.", rule="role")


def require_operator(token: Token) -> None:
    if not token.is_operator:
        raise SkillcellError("forbidden", "Only an operator may do this (rule role).", "Ask the operator.", rule="role")
