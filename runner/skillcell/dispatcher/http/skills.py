"""Routes by which an agent learns what it may call, and reads a skill's instructions."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from skillcell import limits
from skillcell.contract.listing import Listing, SkillInfo
from skillcell.contract.names import ID_PATTERN
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.events.types import SkillRead
from skillcell.dispatcher.http.auth import Agent, Wired
from skillcell.dispatcher.http.files import BYTES, DOWNLOAD

router = APIRouter(prefix="/v1/skills", tags=["skills"])


def _release(
    parts: Wired, caller: Agent, name: str, version: Annotated[str | None, Query(max_length=128)] = None
) -> VerifiedRelease:
    """Reading a skill takes the same right as calling it."""
    return parts.verifier.verified(parts.authorizer.permit(caller, name, version).release.ref)


Permitted = Annotated[VerifiedRelease, Depends(_release)]


@router.get("")
def skills(
    parts: Wired,
    caller: Agent,
    q: Annotated[str | None, Query(max_length=limits.QUERY_CHARS, description="A request, in any words.")] = None,
    limit: Annotated[int | None, Query(ge=1, le=limits.PAGE_SKILLS)] = None,
    domain: Annotated[str | None, Query(max_length=64)] = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    trace_id: Annotated[str | None, Query(pattern=ID_PATTERN, description="A trace to go on with.")] = None,
) -> Listing:
    """The skills that this caller may call: the best for `q` first, or with none a page of them all."""
    return parts.search.find(caller, q, limit=limit, domain=domain, offset=offset, trace_id=trace_id)


@router.get("/{name}")
def describe(parts: Wired, caller: Agent, release: Permitted) -> SkillInfo:
    """A skill with its instructions, examples and the files that can be read."""
    known = parts.ledger.catalog.release(caller.tenant, release.ref.name, release.ref.version)
    info = (known or release.manifest).info()
    info.instructions = parts.bundles.instructions(release)
    info.examples = [example.model_dump(exclude_defaults=True) for example in release.manifest.examples]
    info.files = list(parts.bundles.files(release).values())
    parts.events.record(
        caller.tenant,
        SkillRead(),
        actor=caller.actor,
        agent=caller.agent,
        skill=release.ref.name,
        version=release.ref.version,
    )
    return info


@router.get("/{name}/files/{path:path}")
def read(parts: Wired, caller: Agent, release: Permitted, path: str) -> Response:
    content = parts.bundles.read(release, path)
    parts.events.record(
        caller.tenant,
        SkillRead(path=path),
        actor=caller.actor,
        agent=caller.agent,
        skill=release.ref.name,
        version=release.ref.version,
    )
    return Response(content, media_type=BYTES, headers=DOWNLOAD)
