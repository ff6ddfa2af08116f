"""Commands for releases. A plugin's name means all of its skills."""

import re
from typing import Annotated, Any, Literal

import typer

from skillcell.cli.authoring import Accept, Assume, FirstStage, Key, SignWith, publishing
from skillcell.cli.common import Json, RegistryUrl, Tenant, admin, admin_list, connect, show, table

app = typer.Typer()
Label = Annotated[str, typer.Argument(metavar="NAME@VERSION", help="Of a skill or a plugin.")]
Reason = Annotated[str, typer.Option(help="Callers and the audit log see it.")]


def _release_row(release: dict[str, Any], listing: dict[str, Any]) -> tuple[str | None, ...]:
    manifest = release["manifest"]
    is_current = listing["current"].get(manifest["name"]) == manifest["version"]
    stage = release["stage"]
    if release["digest"] in listing["untrusted"]:
        stage += ", untrusted signer"
    return (
        manifest["name"],
        manifest["version"],
        "*" if is_current else "",
        stage,
        manifest["domain"],
        release["digest"][:19],
        f"plugin {manifest['plugin']}" if manifest["plugin"] else "",
        f"from {release['origin']}" if release["origin"] else "",
        release["reason"],
    )


@app.command("releases")
def list_releases(
    name: Annotated[str | None, typer.Argument()] = None, tenant: Tenant = None, as_json: Json = False
) -> None:
    """List releases with their stages, and how each canary does. A star marks the current one."""
    found = admin_list(["releases"], tenant=tenant, name=name)
    rows = (_release_row(one, found) for one in found["releases"])
    lines = [table(rows, "Nothing is published yet.")]
    lines += [
        "canary {name}@{version}, {percent:g}% of {baseline}: {evidence}".format(**one) for one in found["canaries"]
    ]
    show(as_json, found, "\n".join(lines))


@app.command()
def release(
    references: Annotated[list[str], typer.Argument(help="What `publish --no-sign` printed. Of a plugin, all.")],
    stage: FirstStage = None,
    accept_permissions: Accept = False,
    assume_compatible: Assume = False,
    registry_url: RegistryUrl = None,
    as_json: Json = False,
) -> None:
    """Release an image that you have signed yourself."""
    from skillcell.contract.admin import ImageRef, repository
    from skillcell.contract.releases import Terms
    from skillcell.core.documents import validate
    from skillcell.publish import publisher
    from skillcell.publish.access import RegistryAccess
    from skillcell.publish.image import unverified_manifest

    with connect() as connection:
        access = RegistryAccess(connection, registry_url)
        refs = []
        form = re.escape(access.name("skills")) + "/([a-z0-9_-]+)/([a-z0-9_-]+)@(sha256:[0-9a-f]{64})"
        for reference in references:
            if not (match := re.fullmatch(form, reference)):
                raise typer.BadParameter(f"write {access.name(repository('TENANT', 'NAME'))}@sha256:DIGEST")
            tenant, name, digest = match.groups()
            manifest = unverified_manifest(access.registry, repository(tenant, name), digest)
            fields = {"tenant": tenant, "name": name, "version": manifest.version, "digest": digest}
            refs.append(validate(ImageRef, fields, "The reference", "invalid_request"))
        terms = Terms(stage=stage, accept_permissions=accept_permissions, assume_compatible=assume_compatible)
        publisher.release(connection, refs, terms, plugin=bool(manifest.plugin) or len(refs) > 1)
    show(as_json, {"images": [dict(ref) for ref in refs]}, f"Released {manifest.group}@{manifest.version}.")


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
        if signer not in (one["id"] for one in admin_list(["keys"], tenant=publisher.tenant)["keys"]):
            raise SkillcellError("not_found", "The tenant knows no such key.", "`skillcell key list` lists them.")
        old = [one for one in publisher.releases(None) if one.signer == signer and not one.revoked]
        signers = {one.manifest.label: publisher.resign(one) for one in old}
    if left := [label for label, now in signers.items() if now == signer]:
        hint = "Trust the new key in this tenant, after the old one and for these skills' domains."
        raise SkillcellError("conflict", f"These still rest on the old key: {', '.join(left)}.", hint)
    show(as_json, {"signers": signers}, table(signers.items(), "No release rests on that key."))


def split(label: str) -> tuple[str, str]:
    """`NAME@VERSION` as its two parts."""
    name, _, version = label.partition("@")
    if not name or not version:
        raise typer.BadParameter("write NAME@VERSION, such as order-total@1.2.0")
    return name, version


def _change(action: str, label: str, tenant: str | None, body: object = None) -> Any:
    return admin("POST", ["releases", *split(label), action], body, tenant=tenant)


@app.command("stage")
def move(
    label: Label,
    stage: Annotated[Literal["staged", "sandbox", "production", "deprecated", "disabled"], typer.Argument()],
    reason: Reason = "",
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Move a release to another stage."""
    done = _change("stage", label, tenant, {"stage": stage, "reason": reason})
    show(as_json, done, f"The stage of {label} is {stage}.")


@app.command()
def canary(
    label: Label,
    percent: Annotated[float, typer.Option(help="Its share of the calls.")] = 10,
    min_calls: Annotated[int, typer.Option(help="How many it must serve to be promoted.")] = 100,
    max_slowdown: Annotated[float, typer.Option(help="How many times slower it may be.")] = 2,
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Send a share of the calls to a staged release, until the evidence promotes it or rolls it back."""
    terms = {"percent": percent, "min_calls": min_calls, "max_slowdown": max_slowdown}
    show(as_json, _change("canary", label, tenant, terms), f"{label} gets {percent:g}% of the calls.")


@app.command()
def rollback(name: str, tenant: Tenant = None, as_json: Json = False) -> None:
    """End a canary, or else return to the release that was current before."""
    if "@" in name:
        raise typer.BadParameter("give the name alone. To return to a version of your choice, promote that one")
    done = admin("POST", ["releases", name, "rollback"], tenant=tenant)
    show(as_json, done, f"Calls now get {done['current']}.")


@app.command()
def revoke(label: Label, tenant: Tenant = None, as_json: Json = False) -> None:
    """Stop a release for good, from the next call on."""
    show(as_json, _change("revoke", label, tenant), f"Revoked {label}.")


@app.command()
def promote(label: Label, tenant: Tenant = None, as_json: Json = False) -> None:
    """Make a release the one that calls with no version get."""
    show(as_json, _change("promote", label, tenant), f"Calls with no version now get {label}.")
