"""Instructions and references, through MCP's skills extension and as resources."""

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

_SCHEME, _MAIN = "skill://", "SKILL.md"
_PAGE = 25


def _folder(name: str) -> str:
    """The extension's names have no underscore. The real name then stands before it."""
    return f"{_SCHEME}{name}/{name.replace('_', '-')}/" if "_" in name else f"{_SCHEME}{name}/"


def _split(uri: str) -> tuple[str, str]:
    name = uri.removeprefix(_SCHEME).partition("/")[0]
    if not uri.startswith(_folder(name)):
        raise MCPError(code=types.INVALID_PARAMS, message=f"There is no resource {shorten(uri)}.")
    return name, unquote(uri.removeprefix(_folder(name)))


def _front(skill: SkillInfo) -> dict[str, str]:
    words = "".join(char if char.isprintable() else " " for char in skill.description).split()
    return {"name": skill.name.replace("_", "-"), "description": shorten(" ".join(words) or skill.name, 1024)}


def _main(skill: SkillInfo) -> bytes:
    """With front matter of its own, since what was published may break the extension's rules."""
    fields = "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in _front(skill).items())
    return f"---\n{fields}---\n\n{skill.instructions}\n".encode()


def _entry(skill: SkillInfo) -> extension.Skill:
    main = _main(skill)
    files = [(_MAIN, hashlib.sha256(main).hexdigest(), len(main))]
    files += [(file.path, file.sha256, file.size) for file in skill.files if file.path.lower() != _MAIN.lower()]
    folder = _folder(skill.name)
    resources = [
        extension.SkillResource(uri=folder + quote(path), digest=f"sha256:{digest}", size=size)
        for path, digest, size in files
    ]
    return extension.Skill(uri=folder + _MAIN, frontmatter=_front(skill), resources=resources)


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except SkillcellError as error:
        raise MCPError(
            code=types.INVALID_PARAMS if error.status < 500 else types.INTERNAL_ERROR, message=str(error)
        ) from error


class Bundles:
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
        cursor = (params and params.cursor) or "0"
        if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 9):
            raise MCPError(code=types.INVALID_PARAMS, message="That cursor is not one of this server's.")
        with _refusals():
            listing = await self._client_of(context).search(limit=_PAGE, offset=int(cursor))
        after = int(cursor) + _PAGE
        return listing.skills, str(after) if after < listing.total else None

    async def _list(self, context: Context, params: extension.ListSkillsRequestParams) -> extension.ListSkillsResult:
        skills, cursor = await self._page(context, params)
        with _refusals():
            entries = [_entry(await self._client_of(context).describe(skill.name)) for skill in skills]
        return extension.ListSkillsResult(skills=entries, next_cursor=cursor)

    async def _get(self, context: Context, params: extension.GetSkillRequestParams) -> extension.GetSkillResult:
        with _refusals():
            return extension.GetSkillResult(
                skill=_entry(await self._client_of(context).describe(_split(params.uri)[0]))
            )

    async def list_resources(
        self, context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListResourcesResult:
        skills, cursor = await self._page(context, params)
        resources = [
            types.Resource(uri=_folder(one.name) + _MAIN, mime_type="text/markdown", **_front(one)) for one in skills
        ]
        return types.ListResourcesResult(resources=resources, next_cursor=cursor)

    async def read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        (name, path), client = _split(params.uri), self._client_of(context)
        with _refusals():
            content = _main(await client.describe(name)) if path == _MAIN else await client.read(name, path)
        kind = mimetypes.guess_type(path)[0]
        try:
            return types.ReadResourceResult(
                contents=[types.TextResourceContents(uri=params.uri, mime_type=kind, text=content.decode())]
            )
        except UnicodeDecodeError:
            blob = types.BlobResourceContents(uri=params.uri, mime_type=kind, blob=base64.b64encode(content).decode())
            return types.ReadResourceResult(contents=[blob])
