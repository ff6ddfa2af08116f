"""The records that the catalog holds.

They are stored in the ledger, so the names of their fields and tables are a format. A change that old records do not
fit needs a `migrate` on its model.
"""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from skillcell.contract.admin import Base, ImageRef, Role
from skillcell.contract.listing import SkillInfo
from skillcell.contract.manifest import Manifest
from skillcell.contract.releases import CanaryRequest, OfferRequest, Stage
from skillcell.contract.strict import Strict
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.policy.model import Policy

Table = Literal[
    "policy", "token", "key", "base", "release", "stage", "current", "plugin", "canary", "offer", "secret", "tenant"
]
TenantStatus = Literal["active", "suspended", "removed"]


def new_secret() -> str:
    return "skc_" + secrets.token_urlsafe(32)


def token_hash(token: str) -> str:
    # Tokens are random and long, so a fast hash is enough.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Token(Strict):
    """Who holds a bearer token, and in what role. The catalog knows the token itself only by its hash."""

    id: str
    # None for an operator, who is an admin of every tenant, and for a monitor of every tenant.
    tenant: str | None
    role: Role
    name: str
    expires_at: datetime | None
    revoked: bool = False

    @property
    def live(self) -> bool:
        return not self.revoked and (self.expires_at is None or self.expires_at > datetime.now(UTC))

    def expired_before(self, moment: datetime) -> bool:
        return self.expires_at is not None and self.expires_at < moment

    @property
    def is_operator(self) -> bool:
        return self.role == "admin" and self.tenant is None

    @property
    def actor(self) -> str:
        return f"{'operator' if self.is_operator else self.role}:{self.name}"


class PublisherKey(Strict):
    """A public key whose signature lets an image run."""

    id: str
    pem: str
    # The domains that it may publish in. None means all of them.
    domains: tuple[str, ...] | None = None
    revoked: bool = False


class Secret(Strict):
    """An encrypted credential of one domain, and the hosts that it may be sent to."""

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
    """One published version of a skill: its image, the id of the key that signed it, and its stage."""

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
        if what is None:
            return None
        return f"{self.manifest.label} {what}. {self.reason or 'Move to another version.'}"

    def info(self) -> SkillInfo:
        info = self.manifest.info()
        info.deprecated = self.notice
        return info

    @property
    def ref(self) -> ImageRef:
        manifest = self.manifest
        # Not validated again: today's rules for names may be stricter than those it was released under.
        return ImageRef.model_construct(
            tenant=manifest.tenant, name=manifest.name, version=manifest.version, digest=self.digest
        )


class StageChange(Strict):
    """A change of a release's stage, which need not repeat its manifest."""

    version: str
    stage: Stage
    reason: str = ""


class Promotions(Strict):
    """Each version that made its major the default of a skill, oldest first.

    A call that names no version gets a release of the last one's major.
    """

    promoted: tuple[str, ...]


class PluginSkills(Strict):
    """Every skill that a plugin has had, in the order in which they joined. Only a snapshot needs to say this."""

    names: tuple[str, ...]


class Canary(CanaryRequest):
    """A trial of a new version on a share of the calls that would go to `baseline`."""

    id: str
    tenant: str
    # Of a skill or a plugin.
    name: str
    version: str
    baseline: str
    started_at: datetime

    def takes(self, agent: str, key: str) -> bool:
        """Whether a call goes to the new version. A key always gets the same answer, and a larger share adds keys."""
        draw = hashlib.sha256(f"{self.name}@{self.version} {agent} {key}".encode(errors="replace")).digest()
        return int.from_bytes(draw[:4]) < self.percent / 100 * 2**32


class Offer(OfferRequest):
    """A release that its publisher lets other tenants install."""

    publisher: str
    name: str
    version: str

    def reaches(self, tenant: str) -> bool:
        return tenant != self.publisher and (self.to == "everyone" or tenant in self.to)


# The type of each table's records. The table `tenant` holds a plain `TenantStatus`.
RECORD_TYPES: dict[Table, type[Strict]] = {
    "policy": Policy,
    "token": Token,
    "key": PublisherKey,
    "base": Base,
    "release": Release,
    "stage": StageChange,
    "current": Promotions,
    "plugin": PluginSkills,
    "canary": Canary,
    "offer": Offer,
    "secret": Secret,
}


@dataclass(frozen=True)
class Change:
    """Sets one record of a table. A value of None deletes a secret, a canary or an offer."""

    table: Table
    tenant: str
    name: str
    value: Any

    def __post_init__(self) -> None:
        # A record must be a model, because making one is where the input rules are applied.
        if self.table == "tenant":
            fits = self.value in get_args(TenantStatus)
        elif self.value is None:
            fits = self.table in ("secret", "canary", "offer")
        else:
            fits = isinstance(self.value, RECORD_TYPES[self.table])
        if not fits:
            raise TypeError(f"the table {self.table} cannot hold this {type(self.value).__name__}")
