"""Routes by which an agent learns what it may call, and reads a skill's instructions."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from skillcell.catalog.releases import VerifiedRelease
from skillcell.contract.listing import BundledFile, Listing, SkillInfo
from skillcell.server.auth import Agent, Wired
from skillcell.server.files import BYTES, DOWNLOAD

router = APIRouter(prefix="/v1/skills", tags=["skills"])


def _release(
    parts: Wired, caller: Agent, name: str, version: Annotated[str | None, Query(max_length=128)] = None
) -> VerifiedRelease:
    """Reading a skill takes the same right as calling it."""
    return parts.verifier.verified(parts.dispatcher.gate.permit(caller, name, version).release.ref)


Permitted = Annotated[VerifiedRelease, Depends(_release)]


@router.get("")
def skills(parts: Wired, caller: Agent, limit: Annotated[int, Query(ge=1, le=200)] = 200) -> Listing:
    """The skills that this caller may call."""
    releases = parts.dispatcher.gate.callable(caller.tenant, caller.agent)
    return Listing(skills=[release.manifest.info() for release in releases[:limit]], total=len(releases))


@router.get("/{name}")
def describe(parts: Wired, caller: Agent, release: Permitted) -> SkillInfo:
    """A skill with its instructions, examples and the files that can be read."""
    info = release.manifest.info()
    info.instructions = parts.bundles.instructions(release)
    info.examples = [example.model_dump(exclude_defaults=True) for example in release.manifest.examples]
    info.files = [BundledFile(path=path, size=size) for path, size in parts.bundles.sizes(release).items()]
    parts.record(caller, "skill.read", skill=release.ref.name, version=release.ref.version)
    return info


@router.get("/{name}/files/{path:path}")
def read(parts: Wired, caller: Agent, release: Permitted, path: str) -> Response:
    content = parts.bundles.read(release, path)
    parts.record(caller, "skill.read", skill=release.ref.name, version=release.ref.version, path=path)
    return Response(content, media_type=BYTES, headers=DOWNLOAD)
