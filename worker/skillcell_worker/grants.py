"""What the policy gives a release just now: its runtime, its secrets and its way out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from socket import socket

import redis

from skillcell.contract.admin import ImageRef
from skillcell.contract.manifest import Manifest
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events import stream
from skillcell.core.events.types import Details
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.queue.job import SkillJob
from skillcell.core.settings import WorkerSettings
from skillcell_worker.cells.equipment import Equipment, doors
from skillcell_worker.egress import proxy, secrets
from skillcell_worker.egress.certificates import Certificates
from skillcell_worker.egress.secrets import Secrets
from skillcell_worker.egress.session import Network, Session


@dataclass(frozen=True)
class Grant:
    equipment: Equipment
    secrets: Secrets
    internal: tuple[str, ...]


class Grants:
    def __init__(
        self,
        settings: WorkerSettings,
        ledger: Ledger,
        cipher: Cipher,
        connection: redis.Redis,
        verified: Callable[[ImageRef], VerifiedRelease],
    ) -> None:
        self._ledger, self._cipher, self._redis, self._verified = ledger, cipher, connection, verified
        self._certificates = Certificates(settings.egress_ca_file)
        self._grants = lru_cache(1024)(self._grant)

    def of(self, release: VerifiedRelease) -> Grant:
        return self._grants(self._ledger.version, release.ref)

    def _grant(self, _trust: int, ref: ImageRef) -> Grant:
        manifest, catalog = self._verified(ref).manifest, self._ledger.catalog
        policy, found = catalog.policy(manifest.tenant), secrets.of(catalog, self._cipher, manifest)
        bundle = self._certificates.bundle if manifest.permissions.network else ""
        equipment = Equipment(policy.runtime_of(manifest.domain, manifest.name), found.environment, bundle)
        return Grant(equipment, found, policy.named_destinations)

    def session(self, job: SkillJob, manifest: Manifest, grant: Grant) -> tuple[Session, Callable[[int], socket]]:
        """A call's session, and what connects it to a connection that arrives at one of its cell's doors."""

        def audit(details: Details) -> None:
            stream.write(self._redis, job.event(self._cipher, details))

        def connect(door: int) -> socket:
            return proxy.accept(session, self._certificates, doors(manifest)[door - 1][1] if door else None)

        session = Session(manifest, grant.internal, grant.secrets, audit, Network())
        return session, connect
