"""Routes for releases. Where a route takes a name, the name of a plugin moves all of its skills together."""

from typing import Annotated

from fastapi import APIRouter, Body, Request, Response
from pydantic import FailFast

from skillcell import limits
from skillcell.contract import Envelope
from skillcell.contract.admin import ImageRef, TrialRequest
from skillcell.contract.confirmations import (
    CanaryStarted,
    PluginPublished,
    ReleaseMoved,
    ReleasePromoted,
    Revoked,
    RolledBack,
)
from skillcell.contract.manifest import Manifest
from skillcell.contract.releases import CanaryRequest, PluginPublication, Publication, ReleaseList, Review, StageRequest
from skillcell.core.catalog.groups import ReleaseGroup
from skillcell.core.catalog.state import Catalog
from skillcell.dispatcher.admin import stages
from skillcell.dispatcher.admin.canaries import Canaries
from skillcell.dispatcher.admin.release_list import list_releases
from skillcell.dispatcher.admin.releasing import Releaser
from skillcell.dispatcher.admin.writer import LedgerWriter
from skillcell.dispatcher.calls.candidates import CandidateRunner
from skillcell.dispatcher.http.auth import AdminTenant, AdminToken, ReviewerTenant, admin_tenant
from skillcell.dispatcher.http.blocking import FairRoute, in_thread_with_token
from skillcell.dispatcher.http.dependencies import Inject, Paging
from skillcell.dispatcher.http.responses import envelopes, respond

router = APIRouter(prefix="/v1/admin", tags=["releases"], route_class=FairRoute)


@router.get("/releases")
def releases(
    tenant: ReviewerTenant,
    catalog: Inject[Catalog],
    canaries: Inject[Canaries],
    paging: Paging,
    name: str | None = None,
) -> ReleaseList:
    """The releases of every skill, or of the skill or plugin `name`, with the current versions and the canaries."""
    return list_releases(catalog, canaries, tenant, name, paging)


@router.post("/releases/check")
def check(
    request: Request,
    by: AdminToken,
    releaser: Inject[Releaser],
    manifests: Annotated[list[Manifest], FailFast(), Body(min_length=1, max_length=limits.PLUGIN_SKILLS)],
) -> Review:
    """How a skill, or the skills of a plugin, would differ from the release before."""
    admin_tenant(request, by, manifests[0].tenant)
    return releaser.preview(manifests)


@router.post("/releases")
def publish(request: Request, by: AdminToken, releaser: Inject[Releaser], publication: Publication) -> ImageRef:
    """Releases a signed image from the registry."""
    admin_tenant(request, by, publication.tenant)
    ref = ImageRef(**publication.model_dump(include=set(ImageRef.model_fields)))
    releaser.publish(by, [ref], publication)
    return ref


@router.post("/plugins")
def publish_plugin(
    request: Request, by: AdminToken, releaser: Inject[Releaser], plugin: PluginPublication
) -> PluginPublished:
    """Releases all of a plugin's signed images, or none."""
    admin_tenant(request, by, plugin.images[0].tenant)
    releaser.publish(by, plugin.images, plugin, plugin=True)
    return PluginPublished(images=plugin.images)


@router.post("/candidates", responses=envelopes(Envelope))
async def try_candidate(
    by: AdminToken, releaser: Inject[Releaser], runner: Inject[CandidateRunner], trial: TrialRequest
) -> Response:
    """Runs a signed candidate in a cell, for its publisher."""
    candidate = await in_thread_with_token(releaser.candidate, by, trial.image)
    return respond(await runner.run(by, candidate, trial.case))


@router.post("/releases/{name}/{version}/stage")
def stage(
    by: AdminToken, tenant: AdminTenant, writer: Inject[LedgerWriter], name: str, version: str, to: StageRequest
) -> ReleaseMoved:
    """Moves a release to another stage."""
    writer.commit(
        by,
        lambda catalog: stages.move(catalog, ReleaseGroup.named(catalog, tenant, name), version, to.stage, to.reason),
    )
    return ReleaseMoved({to.stage: f"{name}@{version}"})


@router.post("/releases/{name}/{version}/revoke")
def revoke(by: AdminToken, tenant: AdminTenant, writer: Inject[LedgerWriter], name: str, version: str) -> Revoked:
    """Stops a release permanently, also in the tenants that installed it."""
    writer.commit(by, lambda catalog: stages.revoke(catalog, ReleaseGroup.named(catalog, tenant, name), version))
    return Revoked(revoked=f"{name}@{version}")


@router.post("/releases/{name}/{version}/promote")
def promote(
    by: AdminToken, tenant: AdminTenant, writer: Inject[LedgerWriter], name: str, version: str
) -> ReleasePromoted:
    """Makes it the release that a call with no version gets."""
    writer.commit(by, lambda catalog: stages.promote(catalog, ReleaseGroup.named(catalog, tenant, name), version))
    return ReleasePromoted(promoted=f"{name}@{version}")


@router.post("/releases/{name}/{version}/canary")
def canary(
    by: AdminToken, tenant: AdminTenant, canaries: Inject[Canaries], name: str, version: str, terms: CanaryRequest
) -> CanaryStarted:
    """Sends a share of the calls to a staged release, until it is promoted or rolled back."""
    canaries.start(by, tenant, name, version, terms)
    return CanaryStarted(canary=f"{name}@{version}")


@router.post("/releases/{name}/rollback")
def roll_back(by: AdminToken, tenant: AdminTenant, canaries: Inject[Canaries], name: str) -> RolledBack:
    """Ends a canary, or else returns to the release that was current before."""
    return RolledBack(current=f"{name}@{canaries.roll_back_by_admin(by, tenant, name)}")
