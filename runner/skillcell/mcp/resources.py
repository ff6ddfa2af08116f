"""Serves the instructions and bundled files of skills, as MCP resources and through MCP's skills extension."""

import base64
import hashlib
import json
import mimetypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote

import mcp_types as types
from mcp.extensions.skills import types as extension
from mcp.extensions.skills.server import Skills
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError

from skillcell.client.agent import AsyncDriver
from skillcell.contract import SkillcellError
from skillcell.contract.errors import shorten
from skillcell.contract.listing import SkillInfo

Context = ServerRequestContext[Any, Any]

_SCHEME, _SKILL_MD = "skill://", "SKILL.md"
_PAGE = 25


def _folder(name: str) -> str:
    """The URI of a skill's folder.

    The extension allows no underscore in the folder's name. Such a skill gets two segments: its real name, and then
    that name with hyphens.
    """
    return f"{_SCHEME}{name}/{name.replace('_', '-')}/" if "_" in name else f"{_SCHEME}{name}/"


def _parse_uri(uri: str) -> tuple[str, str]:
    """The name of the skill, and the path of the file within it."""
    name = uri.removeprefix(_SCHEME).partition("/")[0]
    if not uri.startswith(_folder(name)):
        raise MCPError(code=types.INVALID_PARAMS, message=f"There is no resource {shorten(uri)}.")
    return name, unquote(uri.removeprefix(_folder(name)))


def _front_matter(skill: SkillInfo) -> dict[str, str]:
    words = "".join(char if char.isprintable() else " " for char in skill.description).split()
    return {"name": skill.name.replace("_", "-"), "description": shorten(" ".join(words) or skill.name, 1024)}


def _skill_md(skill: SkillInfo) -> bytes:
    """A skill's SKILL.md. Its front matter is generated, since the published one may break the extension's rules."""
    fields = "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in _front_matter(skill).items())
    return f"---\n{fields}---\n\n{skill.instructions}\n".encode()


def _entry(skill: SkillInfo) -> extension.Skill:
    main = _skill_md(skill)
    files = [(_SKILL_MD, hashlib.sha256(main).hexdigest(), len(main))]
    files += [(file.path, file.sha256, file.size) for file in skill.files if file.path.lower() != _SKILL_MD.lower()]
    folder = _folder(skill.name)
    resources = [
        extension.SkillResource(uri=folder + quote(path), digest=f"sha256:{digest}", size=size)
        for path, digest, size in files
    ]
    return extension.Skill(uri=folder + _SKILL_MD, frontmatter=_front_matter(skill), resources=resources)


@contextmanager
def _as_mcp_errors() -> Iterator[None]:
    try:
        yield
    except SkillcellError as error:
        raise MCPError(
            code=types.INVALID_PARAMS if error.status < 500 else types.INTERNAL_ERROR, message=str(error)
        ) from error


class SkillResources:
    """The handlers that list and read skills' files. `client_of` gives the API client of whoever is asking."""

    def __init__(self, client_of: Callable[[Context], AsyncDriver]) -> None:
        self._client_of = client_of

    def install(self, server: Server[Any]) -> None:
        skills = Skills(list_skills=self._list, get_skill=self._get)
        server.extensions[skills.identifier] = skills.settings()
        for binding in skills.methods():
            server.add_request_handler(binding.method, binding.params_type, binding.handler)

    async def _page(
        self, context: Context, params: types.PaginatedRequestParams | None
    ) -> tuple[list[SkillInfo], str | None]:
        cursor = params.cursor if params and params.cursor else "0"
        if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 9):
            raise MCPError(code=types.INVALID_PARAMS, message="That cursor is not one of this server's.")
        with _as_mcp_errors():
            listing = await self._client_of(context).search(limit=_PAGE, offset=int(cursor))
        after = int(cursor) + _PAGE
        return listing.skills, str(after) if after < listing.total else None

    async def _list(self, context: Context, params: extension.ListSkillsRequestParams) -> extension.ListSkillsResult:
        skills, cursor = await self._page(context, params)
        with _as_mcp_errors():
            entries = [_entry(await self._client_of(context).describe(skill.name)) for skill in skills]
        return extension.ListSkillsResult(skills=entries, next_cursor=cursor)

    async def _get(self, context: Context, params: extension.GetSkillRequestParams) -> extension.GetSkillResult:
        with _as_mcp_errors():
            return extension.GetSkillResult(
                skill=_entry(await self._client_of(context).describe(_parse_uri(params.uri)[0]))
            )

    async def list_resources(
        self, context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListResourcesResult:
        skills, cursor = await self._page(context, params)
        resources = [
            types.Resource(uri=_folder(one.name) + _SKILL_MD, mime_type="text/markdown", **_front_matter(one))
            for one in skills
        ]
        return types.ListResourcesResult(resources=resources, next_cursor=cursor)

    async def read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        name, path = _parse_uri(params.uri)
        client = self._client_of(context)
        with _as_mcp_errors():
            content = _skill_md(await client.describe(name)) if path == _SKILL_MD else await client.read(name, path)
        kind = mimetypes.guess_type(path)[0]
        try:
            return types.ReadResourceResult(
                contents=[types.TextResourceContents(uri=params.uri, mime_type=kind, text=content.decode())]
            )
        except UnicodeDecodeError:
            blob = types.BlobResourceContents(uri=params.uri, mime_type=kind, blob=base64.b64encode(content).decode())
            return types.ReadResourceResult(contents=[blob])
