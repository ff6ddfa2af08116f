"""A record that today's validators would refuse is still shown, as it was stored."""

from typing import get_args

import pytest
from fastapi import FastAPI
from pydantic import ValidationError
from starlette.testclient import TestClient

from skillcell.contract import SkillcellError
from skillcell.contract.manifest import Manifest
from skillcell.core.catalog.entries import Release
from skillcell.core.catalog.state import Catalog
from skillcell.core.catalog.versions import SkillVersions
from skillcell.core.policy.model import Agent, Policy
from skillcell.dispatcher.admin.canaries import Canaries
from skillcell.dispatcher.admin.writer import LedgerWriter
from skillcell.dispatcher.http import auth, policy, releases
from skillcell.dispatcher.http.dependencies import by_class
from skillcell.dispatcher.traffic.exchange import CURRENT_EXCHANGE, Exchange, Traffic
from skillcell.dispatcher.traffic.holder import Holder
from skillcell.dispatcher.work.threads import FairThreads

DIGEST = "sha256:" + "0" * 64


def get(catalog, path):
    """The real routes on a catalog that is filled by hand, since no request can store such a record."""
    writer = object.__new__(LedgerWriter)
    writer.catalog = catalog
    app = FastAPI()
    app.state.injectable = by_class([catalog, Canaries(writer, counts=None)])
    app.dependency_overrides[get_args(auth.ReviewerTenant)[1].dependency] = lambda: "shop"
    app.include_router(policy.router)
    app.include_router(releases.router)

    async def in_exchange(scope, receive, send):
        CURRENT_EXCHANGE.set(Exchange(Traffic(catalog, FairThreads(), 10), Holder("shop", "admin:ann")))
        await app(scope, receive, send)

    return TestClient(in_exchange).get(path).json()


def test_a_policy_is_not_validated_again():
    catalog = Catalog()
    catalog.policies["shop"] = Policy(tenant="shop").model_copy(update={"agents": {"bot": Agent(domains=["gone"])}})
    shown = get(catalog, "/v1/admin/policy")
    assert shown["agents"]["bot"]["domains"] == ["gone"]
    with pytest.raises(SkillcellError, match="a name listed under `domains`"):
        Policy.model_validate(shown)


def test_a_manifest_is_not_validated_again():
    names = {"tenant": "shop", "domain": "orders", "name": "one", "version": "1.0.0", "description": "One."}
    manifest = Manifest(**names, kind="function", parameters={}, source_hash=DIGEST)
    release = Release(manifest=manifest, digest=DIGEST, signer="key")
    skill = SkillVersions()
    skill.put(release.model_copy(update={"manifest": manifest.model_copy(update={"cache_ttl_s": 5.0})}))
    catalog = Catalog()
    catalog.skills["shop"] = {"one": skill}
    (shown,) = get(catalog, "/v1/admin/releases")["releases"]
    assert shown["manifest"]["cache_ttl_s"] == 5
    with pytest.raises(ValidationError, match="idempotent"):
        Manifest.model_validate(shown["manifest"])
