"""What the current policy gives a release: its runtime, its secrets, and the private hosts that it may reach."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from skillcell.contract.admin import ImageRef
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.ledger.ledger import Ledger
from skillcell_worker.cells.config import CellConfig
from skillcell_worker.egress.secrets import ReleaseSecrets, load_secrets


@dataclass(frozen=True)
class Entitlements:
    """What a release gets under one version of the ledger."""

    cell_config: CellConfig
    secrets: ReleaseSecrets
    # The destinations that the policy names, which may therefore have addresses that are not public.
    internal_hosts: tuple[str, ...]


class EntitlementResolver:
    """Works out a release's entitlements, and remembers them until the ledger changes."""

    def __init__(
        self, ledger: Ledger, cipher: Cipher, verified: Callable[[ImageRef], VerifiedRelease], ca_bundle: str
    ) -> None:
        self._ledger = ledger
        self._cipher = cipher
        self._verified = verified
        self._ca_bundle = ca_bundle
        self._cached = lru_cache(1024)(self._compute)

    def resolve(self, release: VerifiedRelease) -> Entitlements:
        return self._cached(self._ledger.version, release.ref)

    def _compute(self, _ledger_version: int, ref: ImageRef) -> Entitlements:
        manifest = self._verified(ref).manifest
        catalog = self._ledger.catalog
        policy = catalog.policy(manifest.tenant)
        secrets = load_secrets(catalog, self._cipher, manifest)
        config = CellConfig(
            runtime=policy.runtime_of(manifest.domain, manifest.name),
            environment=secrets.environment,
            certificates=self._ca_bundle if manifest.permissions.network else "",
        )
        return Entitlements(config, secrets, policy.named_destinations)
