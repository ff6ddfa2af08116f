"""How an admin's change is made: decided on the current catalog, signed and audited in one write."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from skillcell.core.catalog.entries import Change, Token
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events import stream
from skillcell.core.events.types import Details, Subject
from skillcell.core.ledger.ledger import Commit, Ledger
from skillcell.core.redis_store.replication import Replication
from skillcell.dispatcher.admin import slow_work
from skillcell.dispatcher.work.processes import HelperProcesses


@dataclass(frozen=True)
class Mutation:
    """Changes to the catalog, and the audit event that records them in `tenant`'s log."""

    tenant: str
    event: Details
    changes: list[Change]
    payload: bytes = b""
    # Whom the event names as its actor, when the admin belongs to another tenant and must not appear in this log.
    actor: str | None = None


class LedgerWriter:
    """Holds the root key. Every change to the catalog goes through it."""

    def __init__(
        self,
        ledger: Ledger,
        cipher: Cipher,
        root_key_hex: str,
        replication: Replication,
        helpers: HelperProcesses | None = None,
    ) -> None:
        self._helpers = helpers
        self._ledger, self._cipher, self._replication = ledger, cipher, replication
        self._root = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(root_key_hex))
        self.catalog = ledger.catalog

    def commit(self, by: Token | None, decide: Callable[[Catalog], Iterable[Mutation]]) -> list[Mutation]:
        """All that `decide` returns happens, or none of it. It may be asked more than once: see `slow_work.py`."""

        def with_valid_token(catalog: Catalog) -> Iterable[Mutation]:
            if by:
                _check_still_valid(catalog, by)
            return decide(catalog)

        return self._commit(by, with_valid_token)

    def bootstrap(self, operator: Token, first: list[Mutation]) -> None:
        """Write `first` if the ledger has no token yet. It is the one change whose token is not in the catalog."""
        self._commit(operator, lambda catalog: [] if catalog.tokens else first)

    def _commit(self, by: Token | None, decide: Callable[[Catalog], Iterable[Mutation]]) -> list[Mutation]:
        mutations: list[Mutation] = []

        def event(mutation: Mutation) -> bytes:
            subject = Subject(actor=mutation.actor or "system", trust=self._ledger.version + 1)
            if by and not mutation.actor:
                subject |= Subject(actor=by.actor, token_id=by.id)
            return stream.encrypt(self._cipher, mutation.tenant, mutation.event, mutation.payload, **subject)

        def encrypted(catalog: Catalog) -> Commit:
            mutations[:] = decide(catalog)
            return [change for mutation in mutations for change in mutation.changes], list(map(event, mutations))

        slow_work.settle(lambda: self._ledger.commit(self._root, encrypted, self._replication), self._helpers)
        return mutations

    def compact(self) -> None:
        """Take what the catalog no longer holds, such as a removed tenant's records, out of Redis now."""
        self._ledger.compact(self._root, self._replication)


def _check_still_valid(catalog: Catalog, by: Token) -> None:
    """The token may have been revoked while its change waited for its turn, for the lock or for slow work."""
    hashed = next((hashed for hashed, token in catalog.tokens.items() if token.id == by.id), "unknown")
    catalog.authenticate(hashed)
