"""A rule for input is made stricter, and what was stored under the old one is still read."""

import re

import pytest
from pydantic import ValidationError

from skillcell.contract import SkillcellError, names
from skillcell.core.catalog import verification
from skillcell.core.catalog.entries import Change
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.images.verifier import ReleaseVerifier
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.policy.model import Policy
from skillcell.core.registry import images
from skillcell.core.settings import ServiceSettings


def started(stack, folder):
    """The ledger of a service that starts now, in this process."""
    shared = {name: value for name, value in stack.settings.items() if name in ServiceSettings.model_fields}
    settings = ServiceSettings(**shared, state=folder, redis_url="unused", registry_url="unused")
    ledger = Ledger(stack.redis, settings, Cipher(shared["data_key"]))
    ledger.sync()
    return ledger


def test_stored_records_and_released_images_outlive_a_stricter_rule(stack, tenant, tmp_path, monkeypatch):
    written = {"tenant": tenant.name, "agents": {"old_name": {"domains": ["orders"]}}, "domains": {"orders": {}}}
    stack.admin("POST", "policies", [written])
    ref, registry = tenant.publish("old_name"), tenant.access.registry
    validated_policy = Policy.model_validate(written)
    validated = ReleaseVerifier(started(stack, tmp_path), registry).verified(ref)

    monkeypatch.setattr(names, "NAME", re.compile(r"[a-z0-9]+\Z"))
    ledger = started(stack, tmp_path)
    release = ledger.catalog.release(tenant.name, "old_name", "1.0.0")
    assert (ledger.catalog.policy(tenant.name), release.manifest) == (validated_policy, validated.manifest)
    assert ReleaseVerifier(ledger, registry).verified(release.ref) == validated

    with pytest.raises(ValidationError):
        Policy.model_validate(written)
    with pytest.raises(TypeError):
        Change("policy", tenant.name, tenant.name, written)
    fetched = images.fetch_signed_image(registry, ref.repository, ref.digest)
    with pytest.raises(SkillcellError, match="no valid skill manifest"):
        verification.verify(ref, fetched, ledger.catalog.trusted_keys(tenant.name))
