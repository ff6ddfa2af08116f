"""Options and output that commands share."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

if TYPE_CHECKING:
    from skillcell.client.connection import Connection

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Tenant = Annotated[str | None, typer.Option(help="Needed only if the token reaches several tenants.")]
RegistryUrl = Annotated[
    str | None, typer.Option(envvar="SKILLCELL_REGISTRY_URL", help="If not the address that the dispatcher names.")
]

# Control characters that a terminal obeys, those that reorder text, and surrogates, which cannot be printed.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def group(help: str) -> typer.Typer:
    return typer.Typer(help=help, no_args_is_help=True, rich_markup_mode=None)


def inert(text: str) -> str:
    """Escapes the characters by which a user's text could control the terminal, in a way that keeps JSON valid."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def say(text: str) -> None:
    print(inert(text), flush=True)


def progress(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


def show(as_json: bool, value: object, text: str) -> None:
    say(json.dumps(value, ensure_ascii=False) if as_json else text)


def _one_line(cell: object) -> str:
    return "" if cell is None else " ".join(str(cell).split())


def table(rows: Iterable[Sequence[object]], empty: str) -> str:
    """Aligns the rows in columns. With no rows, it returns the text `empty`."""
    cells = [[_one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells) or empty


def json_object(text: str, option: str) -> dict[str, Any]:
    # Slow imports are inside functions throughout the command line, so that `--help` starts fast.
    from pydantic_core import from_json

    from skillcell.contract import SkillcellError

    try:
        value = from_json(text.encode(), allow_inf_nan=False)
        if isinstance(value, dict):
            return value
        problem = "it is another kind of value"
    except ValueError as error:
        problem = str(error)
    raise SkillcellError(
        "invalid_request", f"{option} is not a JSON object: {problem}.", "Write it as '{\"name\": 1}'."
    )


def connect() -> "Connection":
    from skillcell.client.connection import Connection

    return Connection()


def _admin_path(segments: Sequence[str]) -> str:
    return "/v1/admin/" + "/".join(quote(segment, safe="") for segment in segments)


def admin(method: str, path: Sequence[str], body: object = None, **params: Any) -> Any:
    """Sends one request to a route under /v1/admin."""
    with connect() as connection:
        return connection.request(method, _admin_path(path), body, **params)


def admin_list(path: Sequence[str], **params: Any) -> Any:
    """Reads every page of a list under /v1/admin."""
    with connect() as connection:
        return connection.get_all(_admin_path(path), **params)


def download(path: str, out: Path, **params: Any) -> None:
    """Saves the response of a route under /v1/admin. The file appears complete and synced to disk, or not at all."""
    partial = out.with_name(out.name + ".partial")
    try:
        with connect() as connection, partial.open("wb") as file:
            file.writelines(connection.chunks(f"/v1/admin/{path}", **params))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)
