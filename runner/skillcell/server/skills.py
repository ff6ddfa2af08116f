"""Routes by which an agent learns what it may call, and reads a skill's instructions."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from skillcell.catalog.releases import VerifiedRelease
from skillcell.server.auth import Agent, Wired
from skillcell.server.files import BYTES, DOWNLOAD

router = APIRouter(prefix="/v1/skills", tags=["skills"])

_LISTED = {
    *("name", "version", "domain", "kind", "description", "when_to_use", "when_not_to_use"),
    *("parameters", "returns", "requires", "provides"),
}


def _release(
    parts: Wired, caller: Agent, name: str, version: Annotated[str | None, Query(max_length=128)] = None
) -> VerifiedRelease:
    """Reading a skill takes the same right as calling it."""
    return parts.verifier.verified(parts.dispatcher.gate.permit(caller, name, version).release.ref)


Permitted = Annotated[VerifiedRelease, Depends(_release)]


@router.get("")
def skills(parts: Wired, caller: Agent) -> dict[str, list[dict[str, Any]]]:
    """The skills that this caller may call."""
    releases = parts.dispatcher.gate.callable(caller.tenant, caller.agent)
    return {"skills": [release.manifest.model_dump(include=_LISTED) for release in releases]}


@router.get("/{name}")
def describe(parts: Wired, caller: Agent, release: Permitted) -> dict[str, Any]:
    """A skill with its instructions, examples and the files that can be read."""
    files = [{"path": path, "size": size} for path, size in parts.bundles.sizes(release).items()]
    parts.record(caller, "skill.read", skill=release.ref.name, version=release.ref.version)
    described = release.manifest.model_dump(include={*_LISTED, "examples"})
    return {**described, "instructions": parts.bundles.instructions(release), "files": files}


@router.get("/{name}/files/{path:path}")
def read(parts: Wired, caller: Agent, release: Permitted, path: str) -> Response:
    content = parts.bundles.read(release, path)
    parts.record(caller, "skill.read", skill=release.ref.name, version=release.ref.version, path=path)
    return Response(content, media_type=BYTES, headers=DOWNLOAD)
