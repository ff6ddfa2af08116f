"""Commands for base images."""

from typing import Annotated

import typer

from skillcell.cli.common import Json, RegistryUrl, admin, connect, group, progress, show, table

base = group("Approve the images that skills are built on.")


@base.command("add")
def add_base(
    name: str,
    image: Annotated[str, typer.Argument(help="An image in the local engine, with Python 3.11 or later.")],
    registry_url: RegistryUrl = None,
    as_json: Json = False,
) -> None:
    """Approve an image as a base. Releases that exist keep the one that they were built on."""
    from skillcell.local import engine
    from skillcell.publish import bases
    from skillcell.publish.access import RegistryAccess

    progress(f"pushing {image} to the registry")
    with connect() as connection, engine.engine_errors():
        added = bases.add(connection, RegistryAccess(connection, registry_url), engine.connect(), name, image)
    show(as_json, added.model_dump(), f"Skills can now say `base: {name}` (Python {added.python}).")


@base.command("create")
def create_base(
    name: str,
    packages: Annotated[list[str], typer.Argument(metavar="PACKAGE...", help="Debian packages, such as nodejs.")],
    registry_url: RegistryUrl = None,
    as_json: Json = False,
) -> None:
    """Make a base from the Python one and Debian packages, and approve it."""
    from skillcell.contract.names import NAME
    from skillcell.local import engine

    if not NAME.match(name):
        raise typer.BadParameter("use lower-case letters and digits, joined by '-' or '_'", param_hint="NAME")
    # Only an operator may approve a base. This request refuses anyone else before the slow build, not after it.
    admin("GET", ["tokens"], tenant="_system", limit=1)
    with engine.engine_errors():
        image = engine.with_packages(engine.connect(), name, packages, progress)
    add_base(name, image, registry_url, as_json)


@base.command("list")
def list_bases(as_json: Json = False) -> None:
    """List the approved bases."""
    found = list(admin("GET", ["site"])["bases"].values())
    show(as_json, {"bases": found}, table(((b["name"], f"Python {b['python']}", b["digest"]) for b in found), "None."))
