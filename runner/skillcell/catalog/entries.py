"""The records that the catalog holds."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from skillcell.contract.admin import ImageRef, Role
from skillcell.contract.manifest import Manifest
from skillcell.contract.strict import Strict
from skillcell.signing.box import Box

Table = Literal["policy", "token", "key", "base", "release", "current", "secret"]


def new_secret() -> str:
    return "skc_" + secrets.token_urlsafe(32)


def token_hash(token: str) -> str:
    # Tokens are random and long, so a fast hash is enough.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Token(Strict):
    id: str
    # None for an operator, who is an admin of every tenant.
    tenant: str | None
    role: Role
    name: str
    expires_at: datetime | None
    revoked: bool = False

    @property
    def live(self) -> bool:
        return not self.revoked and (self.expires_at is None or self.expires_at > datetime.now(UTC))

    @property
    def actor(self) -> str:
        return f"{self.role if self.tenant else 'operator'}:{self.name}"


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
    sealed: str

    @classmethod
    def of(cls, box: Box, tenant: str, domain: str, name: str, hosts: tuple[str, ...], value: str) -> "Secret":
        sealed = box.seal(value.encode(), f"secret {tenant}/{domain}/{name}").hex()
        return cls(domain=domain, name=name, hosts=hosts, set_at=datetime.now(UTC), sealed=sealed)

    def value(self, box: Box, tenant: str) -> str:
        return box.open(bytes.fromhex(self.sealed), f"secret {tenant}/{self.domain}/{self.name}").decode()


class Release(Strict):
    manifest: Manifest
    digest: str
    signer: str
    revoked: bool = False

    @property
    def ref(self) -> ImageRef:
        manifest = self.manifest
        return ImageRef(tenant=manifest.tenant, name=manifest.name, version=manifest.version, digest=self.digest)


class Current(Strict):
    """The major version that a call with no version gets."""

    major: int


@dataclass(frozen=True)
class Change:
    table: Table
    tenant: str
    name: str
    value: Any
