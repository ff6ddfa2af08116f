"""Makes an installation's keys, passwords and configuration, once. Each service gets only what it needs."""

import json
import secrets

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from skillcell.contract import SkillcellError
from skillcell.core import settings
from skillcell.core.catalog.entries import new_secret, token_hash
from skillcell.core.crypto import keys
from skillcell.core.registry import tokens
from skillcell.home import Home, write_private

# Where the containers of Redis and the registry see their folders.
MOUNT = "/state"


def provision(home: Home) -> None:
    # The token is written last, so a home that has it has everything else.
    if home.token.exists():
        return
    if (home.dispatcher / "audit.db").exists():
        hint = "Restore it from a backup. New keys would make the stored data unreadable."
        raise SkillcellError("unavailable", f"{home.path} holds data, but {home.token} is missing.", hint)
    root = Ed25519PrivateKey.generate()
    token = new_secret()
    publisher_key = keys.generate()
    issuer_key = keys.generate()
    certificate = tokens.certificate(issuer_key)
    shared = {
        "format": 1,
        "installation": secrets.token_hex(8),
        "redis_password": secrets.token_hex(32),
        "worker_password": secrets.token_hex(32),
        "data_key": secrets.token_hex(32),
        "root_public_key": root.public_key().public_bytes_raw().hex(),
    }
    dispatcher = {
        "root_key": root.private_bytes_raw().hex(),
        "audit_key": secrets.token_hex(32),
        "registry_token_key": issuer_key,
        "registry_token_certificate": certificate,
        "operator_token_hash": token_hash(token),
        "operator_public_key": keys.public_half(publisher_key),
    }
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(home.dispatcher / settings.FILE, json.dumps(shared | dispatcher, indent=2))
    write_private(home.worker / settings.FILE, json.dumps(shared, indent=2))
    write_private(home.redis / "redis.conf", _REDIS.format(mount=MOUNT, password=shared["redis_password"]))
    write_private(home.registry / "issuer.pem", certificate)
    write_private(home.registry / "config.yml", json.dumps(_registry_config(), indent=2))
    write_private(home.key, publisher_key)
    write_private(home.token, token)


_REDIS = """\
dir {mount}
requirepass {password}
appendonly yes
appendfsync always
save ""
maxmemory 2gb
maxmemory-policy noeviction
"""


def _registry_config() -> dict[str, object]:
    issuer = {"service": tokens.SERVICE, "issuer": tokens.ISSUER, "rootcertbundle": f"{MOUNT}/issuer.pem"}
    return {
        "version": "0.1",
        "log": {"level": "error", "formatter": "json", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": f"{MOUNT}/data"}},
        "http": {"addr": ":5000", "secret": secrets.token_hex(32), "relativeurls": True},
        "auth": {"token": {"realm": "http://127.0.0.1:8750/v1/registry/token", **issuer}},
    }
