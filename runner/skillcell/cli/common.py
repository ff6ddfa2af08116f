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

# Controls that a terminal acts on, and those that reorder what it shows.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def group(help: str) -> typer.Typer:
    return typer.Typer(help=help, no_args_is_help=True, rich_markup_mode=None)


def inert(text: str) -> str:
    """Users' text stays text in a terminal. The escapes are JSON's, so JSON stays valid."""
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def say(text: str) -> None:
    print(inert(text), flush=True)


def progress(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


def show(as_json: bool, value: object, text: str) -> None:
    say(json.dumps(value, ensure_ascii=False) if as_json else text)


def table(rows: Iterable[Sequence[object]], empty: str) -> str:
    cells = [["" if cell is None else " ".join(str(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells) or empty


def json_object(text: str, option: str) -> dict[str, Any]:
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


def admin(method: str, path: Sequence[str], body: object = None, **params: Any) -> Any:
    with connect() as connection:
        return connection.request(
            method, "/v1/admin/" + "/".join(quote(part, safe="") for part in path), body, **params
        )


def download(path: str, out: Path, **params: Any) -> None:
    """The file appears whole and on disk, or not at all."""
    partial = out.with_name(out.name + ".partial")
    try:
        with connect() as connection, partial.open("wb") as file:
            file.writelines(connection.chunks(f"/v1/admin/{path}", **params))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)
