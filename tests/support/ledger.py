"""The ledger's keys in a real Redis, and services that share one ledger without the rest of a stack."""

import itertools
import secrets
from datetime import UTC, datetime, timedelta

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from skillcell.contract.manifest import Manifest
from skillcell.contract.names import SYSTEM
from skillcell.core.catalog.entries import Change, Release, Token
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events import stream
from skillcell.core.events.types import PolicyApplied
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.policy.model import Policy
from skillcell.core.redis_store import keys
from skillcell.core.redis_store.replication import Replication
from skillcell.core.settings import ServiceSettings
from skillcell.dispatcher.admin.writer import LedgerWriter, Mutation

KEYS = (keys.LEDGER, keys.LEDGER_SNAPSHOT, keys.LEDGER_TAIL, keys.LEDGER_HEADS, keys.LEDGER_TIP)
DIGEST = "sha256:" + "0" * 64


def entries_key(connection):
    """The list that new entries go to."""
    return keys.LEDGER_TAIL if connection.exists(keys.LEDGER_SNAPSHOT) else keys.LEDGER


def stored_bytes(connection):
    """Every record that the ledger has in Redis."""
    body = connection.hget(keys.LEDGER_SNAPSHOT, "body") or b""
    return b"".join([body, *connection.lrange(entries_key(connection), 0, -1)])


def save(connection):
    return {key: connection.dump(key) for key in KEYS}


def restore(connection, saved):
    for key, dumped in saved.items():
        connection.delete(key)
        if dumped:
            connection.restore(key, 0, dumped)


def token(name, tenant="shop", days=1, revoked=False):
    """The catalog knows it under its name, in the place of a hash."""
    expires_at = datetime.now(UTC) + timedelta(days=days)
    record = Token(id=name, tenant=tenant, role="agent", name=name, expires_at=expires_at, revoked=revoked)
    return Change("token", tenant or SYSTEM, name, record)


def policy(tenant="shop", **settings):
    return Change("policy", tenant, tenant, Policy(tenant=tenant, **settings))


def release(name, version="1.0.0", tenant="shop", **settings):
    fixed = {"description": f"The {name} skill.", "domain": "orders", "kind": "function", "parameters": {}}
    manifest = Manifest(name=name, version=version, tenant=tenant, source_hash=DIGEST, **fixed | settings)
    return Change("release", tenant, name, Release(manifest=manifest, digest=DIGEST, signer="key"))


class Installation:
    """A root key and a data key of its own, on a Redis that holds no other ledger."""

    def __init__(self, connection, folder, replicas=0):
        self.redis, self._folder, self._replicas = connection, folder, replicas
        self.root = Ed25519PrivateKey.generate()
        self.data_key = secrets.token_hex(32)
        self._numbers = itertools.count()

    def settings(self, name):
        return ServiceSettings(
            state=self._folder / name,
            root_public_key=self.root.public_key().public_bytes_raw().hex(),
            data_key=self.data_key,
            redis_replicas=self._replicas,
            **dict.fromkeys(("installation", "redis_url", "registry_url", "worker_password"), "unused"),
        )

    def service(self, name=None):
        """One that has just started. With the name of an earlier one, it has that one's floor."""
        return Service(self, self.settings(name or f"service-{next(self._numbers)}"))

    def events(self):
        cipher = Cipher(self.data_key)
        return [stream.decrypt(cipher, fields[stream.FIELD])[0] for _, fields in self.redis.xrange(keys.AUDIT_EVENTS)]


class Service(Ledger):
    """A ledger with its writer, as a dispatcher has them."""

    def __init__(self, installation, settings):
        settings.state.mkdir(parents=True, exist_ok=True)
        cipher, root = Cipher(installation.data_key), installation.root.private_bytes_raw().hex()
        super().__init__(installation.redis, settings, cipher)
        self.writer = LedgerWriter(self, cipher, root, Replication(installation.redis, settings))

    def change(self, *changes):
        """Makes each in an entry of its own."""
        for one in changes:
            self.writer.commit(None, lambda _, one=one: [Mutation(one.tenant, PolicyApplied(), [one])])
        return self
