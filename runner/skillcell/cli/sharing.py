"""Commands by which tenants share releases."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from skillcell.cli.authoring import Accept, Assume, FirstStage
from skillcell.cli.common import Json, Tenant, admin, admin_list, show, table
from skillcell.cli.releases import Label, split

app = typer.Typer()


@app.command()
def offer(
    label: Label,
    to: Annotated[list[str] | None, typer.Option(metavar="TENANT", help="Who may install it.")] = None,
    everyone: Annotated[bool, typer.Option("--everyone", help="Every tenant may.")] = False,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Nobody more may.")] = False,
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Let other tenants install a release."""
    if [bool(to), everyone, withdraw].count(True) != 1:
        raise typer.BadParameter("give one of --to, --everyone and --withdraw")
    path = ["offers", *split(label)]
    if withdraw:
        show(as_json, admin("DELETE", path, tenant=tenant), f"{label} is no longer on offer. Installed copies stay.")
    else:
        made = admin("PUT", path, {"to": to or "everyone"}, tenant=tenant)
        whom = f"{', '.join(to)}. Whether such a tenant exists is not checked" if to else "everyone"
        show(as_json, made, f"Offered {label} to {whom}.")


def _label(offer: dict[str, Any]) -> str:
    return "{publisher}/{name}@{version}".format(**offer)


def _review_lines(offer: dict[str, Any]) -> Iterator[str]:
    yield _label(offer)
    for skill in offer["skills"]:
        yield f"\n{skill['name']} ({skill['kind']}), {skill['digest']}"
        listed = {**skill["permissions"], "preload": skill["preload"], "packages": skill["packages"]}
        rows = [(name, ", ".join(values) or "none") for name, values in listed.items()]
        rows += [
            ("calls", f"{step['skill']} {json.dumps(step['args'], ensure_ascii=False)}") for step in skill["steps"]
        ]
        rows.append(("limits", "{timeout_s:g} s, {memory_mb} MB".format(**skill["limits"])))
        yield table([("", "about", skill["description"]), *(("", *row) for row in rows)], "")
    for key, pem in offer["keys"].items():
        yield f"\nSigned by key {key}\n{pem.strip()}"
    trust = " ".join(f"--trust-key {key}" for key in offer["keys"])
    yield f"\nTo install it: skillcell install {_label(offer)} --domain DOMAIN {trust}"


@app.command()
def offers(
    query: Annotated[str, typer.Argument(help="Words to search by, or PUBLISHER/NAME@VERSION to review.")] = "",
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Find what other tenants offer, or review one offer's permissions and key."""
    if "@" in query and "/" in query:
        _review_offer(query, tenant, as_json)
        return
    found = admin_list(["offers"], tenant=tenant, q=query.replace("/", " ").partition("@")[0])
    rows = ((_label(one), "installed" if one["installed"] else "", one["description"][:100]) for one in found["offers"])
    lines = [table(rows, "Nothing is on offer to this tenant.")]
    for one in found["own"]:
        whom = "everyone" if one["to"] == "everyone" else ", ".join(one["to"])
        lines.append(f"You offer {_label(one)} to {whom}.")
    show(as_json, found, "\n".join(lines))


def _review_offer(label: str, tenant: str | None, as_json: bool) -> None:
    listed = admin_list(["offers"], tenant=tenant, q="")["offers"]
    matching = [one for one in listed if _label(one) == label]
    text = "\n".join(line for one in matching for line in _review_lines(one))
    show(as_json, {"offers": matching, "own": []}, text or "No such offer.")
    if not matching:
        raise typer.Exit(1)


@app.command()
def install(
    label: Annotated[str, typer.Argument(metavar="PUBLISHER/NAME@VERSION")],
    domain: Annotated[str, typer.Option(help="Your domain, which will own it.")],
    trust_key: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="The publisher's key, once reviewed.")
    ] = None,
    stage: FirstStage = None,
    accept_permissions: Accept = False,
    assume_compatible: Assume = False,
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Install an offered skill or plugin. It runs under this tenant's policy, secrets, quota and audit log."""
    publisher, slash, rest = label.partition("/")
    if not slash:
        raise typer.BadParameter("write PUBLISHER/NAME@VERSION, as `skillcell offers` lists it")
    name, version = split(rest)
    request = {"publisher": publisher, "name": name, "version": version, "domain": domain, "keys": trust_key or []}
    terms = {"stage": stage, "accept_permissions": accept_permissions, "assume_compatible": assume_compatible}
    done = admin("POST", ["installs"], request | terms, tenant=tenant)
    text = f"Installed {label} in {domain}."
    if version not in admin_list(["releases"], tenant=tenant, name=name)["current"].values():
        text += f" Calls with no version do not get it until `skillcell promote {rest}`."
    show(as_json, done, text)
