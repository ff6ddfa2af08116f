"""Commands for releases and base images."""

import re
from typing import Annotated, Any

import typer

from skillcell.cli.authoring import Key, SignWith, publishing
from skillcell.cli.common import Json, RegistryUrl, Tenant, admin, connect, group, progress, show, table

app = typer.Typer()
base = group("Approve the images that skills are built on.")

Label = Annotated[str, typer.Argument(metavar="NAME@VERSION")]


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


@app.command()
def release(
    reference: Annotated[str, typer.Argument(help="What `publish --no-sign` printed.")],
    registry_url: RegistryUrl = None,
    as_json: Json = False,
) -> None:
    """Make an image callable that you have signed yourself."""
    from skillcell.contract.admin import ImageRef, repository
    from skillcell.documents import validate
    from skillcell.publish.image import stated_version
    from skillcell.publish.publisher import RegistryAccess

    with connect() as connection:
        access = RegistryAccess(connection, registry_url)
        form = re.escape(access.name("skills")) + "/([a-z0-9_-]+)/([a-z0-9_-]+)@(sha256:[0-9a-f]{64})"
        if not (match := re.fullmatch(form, reference)):
            raise typer.BadParameter(f"write {access.name(repository('TENANT', 'NAME'))}@sha256:DIGEST")
        tenant, name, digest = match.groups()
        version = stated_version(access.registry, repository(tenant, name), digest)
        stated = {"tenant": tenant, "name": name, "version": version, "digest": digest}
        ref = validate(ImageRef, stated, "The reference", "invalid_request")
        show(as_json, connection.request("POST", "/v1/admin/releases", ref), f"Released {name}@{version}.")


@app.command()
def resign(
    signer: Annotated[str, typer.Argument(metavar="OLD_KEY_ID", help="See `skillcell key list`.")],
    tenant: Tenant = None,
    key: Key = None,
    sign_with: SignWith = None,
    registry_url: RegistryUrl = None,
    as_json: Json = False,
) -> None:
    """Sign the releases that rest on an old key with a new one, so that revoking the old key stops none."""
    from skillcell.contract import SkillcellError

    with publishing(tenant, key, sign_with, registry_url) as publisher:
        if signer not in (one["id"] for one in admin("GET", ["keys"], tenant=publisher.tenant)["keys"]):
            raise SkillcellError("not_found", "The tenant knows no such key.", "`skillcell key list` lists them.")
        old = [one for one in publisher.releases(None) if one.signer == signer and not one.revoked]
        signers = {one.manifest.label: publisher.resign(one) for one in old}
    if left := [label for label, now in signers.items() if now == signer]:
        hint = "Trust the new key in this tenant, after the old one and for these skills' domains."
        raise SkillcellError("conflict", f"These still rest on the old key: {', '.join(left)}.", hint)
    show(as_json, {"signers": signers}, table(signers.items(), "No release rests on that key."))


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
    admin("GET", ["tokens"], tenant="_system")  # Only an operator may, and it is better to learn that now.
    with engine.engine_errors():
        image = engine.with_packages(engine.connect(), name, packages, progress)
    add_base(name, image, registry_url, as_json)


@base.command("list")
def list_bases(as_json: Json = False) -> None:
    """List the approved bases."""
    found = list(admin("GET", ["site"])["bases"].values())
    show(as_json, {"bases": found}, table(((b["name"], f"Python {b['python']}", b["digest"]) for b in found), "None."))
