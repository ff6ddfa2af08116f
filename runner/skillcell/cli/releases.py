"""Commands for releases and base images."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from skillcell.cli.common import Json, Tenant, admin, connect, group, progress, say, show, table
from skillcell.home import Home

if TYPE_CHECKING:
    from skillcell.publish.publisher import Publisher

app = typer.Typer()
base = group("Approve the images that skills are built on.")

Key = Annotated[Path | None, typer.Option(envvar="SKILLCELL_KEY", help="The signing key. Default: the operator's.")]
RegistryUrl = Annotated[
    str | None, typer.Option(envvar="SKILLCELL_REGISTRY_URL", help="If not the address that the dispatcher names.")
]
Label = Annotated[str, typer.Argument(metavar="NAME@VERSION")]


@app.command()
def publish(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...")],
    tenant: Tenant = None,
    domain: Annotated[str | None, typer.Option(help="For skills that name none.")] = None,
    key: Key = None,
    registry_url: RegistryUrl = None,
    as_json: Json = False,
) -> None:
    """Build, sign and release skills. One that fails does not stop the rest."""
    from skillcell.contract import SkillcellError
    from skillcell.documents import read_text
    from skillcell.publish.publisher import Publisher, RegistryAccess

    with connect() as connection:
        access = RegistryAccess(connection, registry_url)
        if key is None and not Home().key.exists():
            raise SkillcellError("invalid_request", "There is no signing key.", "Give --key, or set SKILLCELL_KEY.")
        private_key = read_text(key or Home().key, "invalid_request")
        publisher = Publisher(connection, access, private_key, tenant, lambda step: progress(f"  {step}"))
        reports = [_publish(publisher, folder, domain, as_json) for folder in folders]
    if as_json:
        show(True, {"skills": reports}, "")
    raise typer.Exit(any(report["status"] == "error" for report in reports))


def _publish(publisher: "Publisher", folder: Path, domain: str | None, as_json: bool) -> dict[str, Any]:
    from skillcell.contract import SkillcellError
    from skillcell.publish.source import load

    progress(f"{folder}:")
    try:
        published = publisher.publish(load(folder, domain))
    except SkillcellError as error:
        progress(f"  error: {error.error.message}\n  {error.error.hint}")
        return {"folder": str(folder), "status": "error", "error": error.error.model_dump()}
    ref, status = published.ref, "published" if published.changed else "unchanged"
    for warning in published.warnings:
        progress(f"  warning: {warning}")
    if not as_json:
        say(f"{ref.name}@{ref.version} {status} as {ref.digest}")
    return {"folder": str(folder), "status": status, **ref.model_dump(), "warnings": published.warnings}


@app.command("releases")
def list_releases(
    name: Annotated[str | None, typer.Argument()] = None, tenant: Tenant = None, as_json: Json = False
) -> None:
    """List a tenant's releases."""
    found = admin("GET", ["releases"], tenant=tenant, name=name)
    rows = (
        (
            *(one["manifest"][part] for part in ("name", "version", "domain")),
            one["digest"][:19],
            "revoked" * one["revoked"],
        )
        for one in found["releases"]
    )
    show(as_json, found, table(rows, "Nothing is published yet."))


def _change(act: str, label: str, tenant: str | None) -> Any:
    name, _, version = label.partition("@")
    if not name or not version:
        raise typer.BadParameter("write NAME@VERSION, such as order-total@1.2.0")
    return admin("POST", ["releases", name, version, act], tenant=tenant)


@app.command()
def revoke(label: Label, tenant: Tenant = None, as_json: Json = False) -> None:
    """Stop a release for good, from the next call on."""
    show(as_json, _change("revoke", label, tenant), f"Revoked {label}.")


@app.command()
def promote(label: Label, tenant: Tenant = None, as_json: Json = False) -> None:
    """Move calls that name no version to this release's major version."""
    show(as_json, _change("promote", label, tenant), f"Calls with no version now get the major version of {label}.")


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
    from skillcell.publish.publisher import RegistryAccess

    progress(f"pushing {image} to the registry")
    with connect() as connection, engine.engine_errors():
        added = bases.add(connection, RegistryAccess(connection, registry_url), engine.connect(), name, image)
    show(as_json, added.model_dump(), f"Skills can now say `base: {name}` (Python {added.python}).")


@base.command("list")
def list_bases(as_json: Json = False) -> None:
    """List the approved bases."""
    found = list(admin("GET", ["site"])["bases"].values())
    show(as_json, {"bases": found}, table(((b["name"], f"Python {b['python']}", b["digest"]) for b in found), "None."))
