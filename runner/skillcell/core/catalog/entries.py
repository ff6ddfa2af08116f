"""The records that the catalog holds."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from skillcell.contract.admin import ImageRef, Role
from skillcell.contract.listing import SkillInfo
from skillcell.contract.manifest import Manifest
from skillcell.contract.releases import CanaryRequest, OfferRequest, Stage
from skillcell.contract.strict import Strict
from skillcell.core.crypto.cipher import Cipher

Table = Literal["policy", "token", "key", "base", "release", "stage", "current", "canary", "offer", "secret", "tenant"]
TenantStatus = Literal["active", "suspended", "removed"]


def new_secret() -> str:
    return "skc_" + secrets.token_urlsafe(32)


def token_hash(token: str) -> str:
    # Tokens are random and long, so a fast hash is enough.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Token(Strict):
    id: str
    # None for an operator, who is an admin of every tenant, and for a monitor of them all.
    tenant: str | None
    role: Role
    name: str
    expires_at: datetime | None
    revoked: bool = False

    @property
    def live(self) -> bool:
        return not self.revoked and (self.expires_at is None or self.expires_at > datetime.now(UTC))

    @property
    def is_operator(self) -> bool:
        return self.role == "admin" and self.tenant is None

    @property
    def actor(self) -> str:
        return f"{'operator' if self.is_operator else self.role}:{self.name}"


class PublisherKey(Strict):
    id: str
    pem: str
    domains: tuple[str, ...] | None = None
    revoked: bool = False


class Secret(Strict):
    domain: str
    name: str
    hosts: tuple[str, ...]
    set_at: datetime
    # The encrypted value, in hex. The name is part of the stored format.
    sealed: str

    @classmethod
    def of(cls, cipher: Cipher, tenant: str, domain: str, name: str, hosts: tuple[str, ...], value: str) -> "Secret":
        encrypted = cipher.encrypt(value.encode(), f"secret {tenant}/{domain}/{name}").hex()
        return cls(domain=domain, name=name, hosts=hosts, set_at=datetime.now(UTC), sealed=encrypted)

    def value(self, cipher: Cipher, tenant: str) -> str:
        return cipher.decrypt(bytes.fromhex(self.sealed), f"secret {tenant}/{self.domain}/{self.name}").decode()


class Release(Strict):
    manifest: Manifest
    digest: str
    signer: str
    stage: Stage = "production"
    # Why it is in that stage.
    reason: str = ""
    # Its admin vouched for the schema changes that could not be judged.
    assumed: bool = False
    # The tenant that it was installed from. Its manifest then has the installer's tenant and domain.
    origin: str | None = None

    @property
    def revoked(self) -> bool:
        return self.stage == "revoked"

    @property
    def live(self) -> bool:
        """Whether production agents may be relying on it."""
        return self.stage in ("production", "deprecated")

    @property
    def notice(self) -> str | None:
        """What its callers are warned of."""
        what = {"deprecated": "is deprecated", "rolled_back": "was rolled back"}.get(self.stage)
        return what and f"{self.manifest.label} {what}. {self.reason or 'Move to another version.'}"

    def info(self) -> SkillInfo:
        info = self.manifest.info()
        info.deprecated = self.notice
        return info

    @property
    def ref(self) -> ImageRef:
        manifest = self.manifest
        return ImageRef(tenant=manifest.tenant, name=manifest.name, version=manifest.version, digest=self.digest)


class StageChange(Strict):
    """A change of a release's stage, which need not repeat its manifest."""

    version: str
    stage: Stage
    reason: str = ""


class Promotions(Strict):
    """The version by which each major became the one that a call with no version gets. The last holds."""

    promoted: tuple[str, ...]


class Canary(CanaryRequest):
    id: str
    tenant: str
    # Of a skill or a plugin.
    name: str
    version: str
    baseline: str
    started_at: datetime

    def takes(self, agent: str, key: str) -> bool:
        """The same key always falls on the same side, and a larger share only adds keys."""
        draw = hashlib.sha256(f"{self.name}@{self.version} {agent} {key}".encode(errors="replace")).digest()
        return int.from_bytes(draw[:4]) < self.percent / 100 * 2**32


class Offer(OfferRequest):
    publisher: str
    name: str
    version: str

    def reaches(self, tenant: str) -> bool:
        return tenant != self.publisher and (self.to == "everyone" or tenant in self.to)


@dataclass(frozen=True)
class Change:
    table: Table
    tenant: str
    name: str
    value: Any
