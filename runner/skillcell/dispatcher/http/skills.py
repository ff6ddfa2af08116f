"""Routes by which an agent learns what it may call, and reads a skill's instructions and files."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from skillcell import limits
from skillcell.contract.listing import Listing, SkillInfo
from skillcell.contract.names import ID_PATTERN
from skillcell.dispatcher.calls.skill_reader import SkillReader
from skillcell.dispatcher.http.auth import AgentCaller
from skillcell.dispatcher.http.blocking import FairRoute
from skillcell.dispatcher.http.dependencies import Inject
from skillcell.dispatcher.http.responses import BYTES, BYTES_CONTENT, DOWNLOAD_HEADERS
from skillcell.dispatcher.search.service import SearchService

router = APIRouter(prefix="/v1/skills", tags=["skills"], route_class=FairRoute)

VersionQuery = Annotated[str | None, Query(max_length=128)]


@router.get("")
def skills(
    caller: AgentCaller,
    search: Inject[SearchService],
    q: Annotated[str | None, Query(max_length=limits.QUERY_CHARS, description="A request, in any words.")] = None,
    limit: Annotated[int | None, Query(ge=1, le=limits.PAGE_SKILLS)] = None,
    domain: Annotated[str | None, Query(max_length=64)] = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    trace_id: Annotated[str | None, Query(pattern=ID_PATTERN, description="A trace to go on with.")] = None,
) -> Listing:
    """The skills that this caller may call: those that best fit `q`, or without `q` a page of them all."""
    return search.find(caller, q, limit=limit, domain=domain, offset=offset, trace_id=trace_id)


@router.get("/{name}")
def describe(caller: AgentCaller, reader: Inject[SkillReader], name: str, version: VersionQuery = None) -> SkillInfo:
    """A skill with its instructions, its examples and the files that can be read."""
    return reader.describe(caller, name, version)


@router.get("/{name}/files/{path:path}", response_class=Response, responses={200: {"content": BYTES_CONTENT}})
def read(
    caller: AgentCaller, reader: Inject[SkillReader], name: str, path: str, version: VersionQuery = None
) -> Response:
    """One of the files in a skill's folder."""
    return Response(reader.read_file(caller, name, version, path), media_type=BYTES, headers=DOWNLOAD_HEADERS)
