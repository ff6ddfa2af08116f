"""A release's secrets: what its cell is given, and what the proxy puts in for a placeholder."""

import base64
import binascii
from dataclasses import dataclass, field

from skillcell.contract import SkillcellError
from skillcell.contract.manifest import Manifest
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto.cipher import Cipher


def placeholder(name: str) -> str:
    return f"skillcell-placeholder-{name}-end"


@dataclass(frozen=True)
class BoundSecret:
    """A secret that the proxy may send only to `hosts`. The skill sees a placeholder."""

    name: str
    hosts: tuple[str, ...]
    value: str = field(repr=False)


@dataclass(frozen=True)
class ReleaseSecrets:
    """The secrets that a release declared."""

    bound: tuple[BoundSecret, ...] = ()
    # The values, by name, that the skill itself is given (`secret_values`).
    visible: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def environment(self) -> dict[str, str]:
        return {one.name: placeholder(one.name) for one in self.bound} | self.visible


def load_secrets(catalog: Catalog, cipher: Cipher, manifest: Manifest) -> ReleaseSecrets:
    declared = manifest.permissions
    if manifest.candidate:
        # Nobody has released this code yet, so it gets no real value.
        return ReleaseSecrets(
            visible={name: placeholder(name) for name in (*declared.secrets, *declared.secret_values)}
        )

    def find(name: str) -> BoundSecret:
        secret = catalog.secret(manifest.tenant, manifest.domain, name)
        if secret is None:
            hint = f"An admin sets it with `skillcell secret set {name} --domain {manifest.domain}`."
            raise SkillcellError(
                "forbidden", f"{manifest.name} needs the secret {name}, which is not set.", hint, rule="secret"
            )
        return BoundSecret(name, secret.hosts, secret.value(cipher, manifest.tenant))

    return ReleaseSecrets(
        tuple(map(find, declared.secrets)), {name: find(name).value for name in declared.secret_values}
    )


def inject(value: bytes, secrets: list[BoundSecret]) -> bytes:
    """Replace the first use of each placeholder in a header's value, also inside Basic credentials."""
    scheme, _, encoded = value.partition(b" ")
    if scheme.lower() == b"basic":
        try:
            login = base64.b64decode(encoded, validate=True)
        except binascii.Error:
            login = b""
        if (filled := _filled(login, secrets)) != login:
            return scheme + b" " + base64.b64encode(filled)
    return _filled(value, secrets)


def _filled(text: bytes, secrets: list[BoundSecret]) -> bytes:
    for secret in secrets:
        text = text.replace(placeholder(secret.name).encode(), secret.value.encode(), 1)
    return text
