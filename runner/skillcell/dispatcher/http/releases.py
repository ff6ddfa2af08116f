"""Routes for releases. Where one takes a name, a plugin's moves all of its skills."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request, Response
from pydantic import FailFast

from skillcell import limits
from skillcell.contract.admin import ImageRef, TrialRequest
from skillcell.contract.manifest import Manifest
from skillcell.contract.releases import CanaryRequest, PluginPublication, Publication, Review, StageRequest
from skillcell.core.catalog.groups import ReleaseGroup
from skillcell.core.catalog.verification import trusts_signer
from skillcell.dispatcher.admin import stages
from skillcell.dispatcher.admin.compatibility import review
from skillcell.dispatcher.admin.releasing import check_publishable
from skillcell.dispatcher.http.auth import Admin, Reviewed, Tenant, Wired
from skillcell.dispatcher.http.calls import respond

router = APIRouter(prefix="/v1/admin", tags=["releases"])


@router.get("/releases")
def releases(parts: Wired, tenant: Reviewed, name: str | None = None) -> dict[str, Any]:
    """Each skill's releases, newest first, with the current version, the canaries, and whose signer is untrusted."""
    catalog = parts.ledger.catalog
    skills = dict(
        sorted((ReleaseGroup.of(catalog, tenant, name).skills if name else catalog.skills.get(tenant, {})).items())
    )
    groups = {skill.newest.manifest.group for skill in skills.values()}
    listed = [release for skill in skills.values() for release in skill.newest_first()]
    return {
        "releases": listed,
        "untrusted": [one.digest for one in listed if not trusts_signer(one, catalog.keys_for(one))],
        "current": {one: current.manifest.version for one, skill in skills.items() if (current := skill.current)},
        "canaries": [canary for canary in parts.canaries.shown(tenant) if canary["name"] in groups],
    }


@router.post("/releases/check")
def check(
    request: Request,
    parts: Wired,
    by: Admin,
    manifests: Annotated[list[Manifest], FailFast(), Body(min_length=1, max_length=limits.PLUGIN_SKILLS)],
) -> Review:
    """How a skill, or the skills of a plugin, would differ from the release before."""
    request.state.tenant = parts.ledger.catalog.tenant_for(by, manifests[0].tenant)
    check_publishable(parts.ledger.catalog, manifests)
    return review(parts.ledger.catalog, manifests)


@router.post("/releases")
def publish(request: Request, parts: Wired, by: Admin, publication: Publication) -> ImageRef:
    """Releases a signed image from the registry."""
    request.state.tenant = parts.ledger.catalog.tenant_for(by, publication.tenant)
    ref = ImageRef(**publication.model_dump(include=set(ImageRef.model_fields)))
    parts.releasing.publish(by, [ref], publication)
    return ref


@router.post("/plugins")
def publish_plugin(request: Request, parts: Wired, by: Admin, plugin: PluginPublication) -> dict[str, Any]:
    """Releases all of a plugin's signed images, or none."""
    request.state.tenant = parts.ledger.catalog.tenant_for(by, plugin.images[0].tenant)
    parts.releasing.publish(by, plugin.images, plugin, plugin=True)
    return {"images": plugin.images}


@router.post("/candidates")
async def try_candidate(parts: Wired, by: Admin, trial: TrialRequest) -> Response:
    """Runs a signed candidate in a cell, for its publisher."""
    release = await asyncio.to_thread(parts.releasing.candidate, by, trial.image)
    return respond(await parts.candidates.run(by, release, trial.case))


@router.post("/releases/{name}/{version}/stage")
def stage(parts: Wired, by: Admin, tenant: Tenant, name: str, version: str, to: StageRequest) -> dict[str, str]:
    parts.writer.commit(
        by, lambda now: stages.move(now, ReleaseGroup.named(now, tenant, name), version, to.stage, to.reason)
    )
    return {to.stage: f"{name}@{version}"}


@router.post("/releases/{name}/{version}/revoke")
def revoke(parts: Wired, by: Admin, tenant: Tenant, name: str, version: str) -> dict[str, str]:
    """Final, and it holds wherever the release was installed."""
    parts.writer.commit(by, lambda now: stages.revoke(now, ReleaseGroup.named(now, tenant, name), version))
    return {"revoked": f"{name}@{version}"}


@router.post("/releases/{name}/{version}/promote")
def promote(parts: Wired, by: Admin, tenant: Tenant, name: str, version: str) -> dict[str, str]:
    """Makes it the release that a call with no version gets."""
    parts.writer.commit(by, lambda now: stages.promote(now, ReleaseGroup.named(now, tenant, name), version))
    return {"promoted": f"{name}@{version}"}


@router.post("/releases/{name}/{version}/canary")
def canary(parts: Wired, by: Admin, tenant: Tenant, name: str, version: str, terms: CanaryRequest) -> dict[str, str]:
    """Sends a share of the calls to a staged release, until it is promoted or rolled back."""
    parts.canaries.start(by, tenant, name, version, terms)
    return {"canary": f"{name}@{version}"}


@router.post("/releases/{name}/rollback")
def roll_back(parts: Wired, by: Admin, tenant: Tenant, name: str) -> dict[str, str]:
    """Ends a canary, or else returns to the release that was current before."""
    return {"current": f"{name}@{parts.canaries.roll_back(by, tenant, name)}"}
