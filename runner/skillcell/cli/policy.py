"""Commands for policies, secrets and approvals."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from skillcell.cli.common import Json, Tenant, admin, admin_list, group, json_object, say, show, table

policy = group("Say who may call what.")
secret = group("Keep credentials that skills use without seeing them.")
approval = group("Decide on calls that wait for a person.")

PolicyPath = Annotated[Path, typer.Argument(help="A file, or a folder of them.")]
Domain = Annotated[str, typer.Option(help="The domain whose skills may use it.")]


def _changes(found: dict[str, list[str]]) -> str:
    lines = []
    for tenant, changes in found.items():
        lines.append(f"{tenant}:")
        lines += [f"  {change}" for change in changes or ["no change"]]
    return "\n".join(lines)


@policy.command()
def check(path: PolicyPath, as_json: Json = False) -> None:
    """Check policy files, with no stack."""
    from skillcell.core.policy.files import load

    tenants = [one.tenant for one in load(path)]
    show(as_json, {"ok": True, "tenants": tenants}, f"Valid: {', '.join(tenants)}.")


@policy.command()
def diff(path: PolicyPath, as_json: Json = False) -> None:
    """Show what applying the files would change, and who would gain or lose a skill."""
    from skillcell.core.policy.files import load

    found = admin("POST", ["policies", "diff"], load(path))
    show(as_json, {"changes": found}, _changes(found))


@policy.command()
def apply(path: PolicyPath, as_json: Json = False) -> None:
    """Replace the policy of each tenant that the files name: all of them, or none."""
    from skillcell.core.policy.files import load

    policies = load(path)
    found = admin("POST", ["policies", "diff"], policies)
    if not as_json:
        say(_changes(found))
    result = admin("POST", ["policies"], policies)
    show(as_json, result | {"changes": found}, f"Applied: {', '.join(result['applied']) or 'nothing new'}.")


@policy.command("show")
def show_policy(tenant: Tenant = None, as_json: Json = False) -> None:
    """Print the policy in force, with its defaults."""
    found = admin("GET", ["policy"], tenant=tenant)
    show(as_json, found, json.dumps(found, indent=2))


@policy.command()
def explain(
    skill: str,
    agent: Annotated[str, typer.Option()],
    args: Annotated[str | None, typer.Option(metavar="JSON", help="To decide its conditions too.")] = None,
    version: str | None = None,
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Say whether an agent may call a skill, and by which rule. It exits with 1 if not."""
    question = {"agent": agent, "skill": skill, "version": version, "args": args and json_object(args, "--args")}
    found = admin("POST", ["policy", "explain"], question, tenant=tenant)
    lines = [f"{'Allowed' if found['allowed'] else 'Refused'}: {found['reason']}", found.get("hint")]
    lines += [f"condition {line}" for line in found.get("conditions", ())]
    lines += [f"{kind}: {', '.join(listed)}" for kind, listed in found.get("permissions", {}).items() if listed]
    if found.get("needs_approval"):
        lines.append(f"These arguments need an approval ({found['needs_approval']}).")
    show(as_json, found, "\n".join(filter(None, lines)))
    raise typer.Exit(0 if found["allowed"] else 1)


@secret.command("set")
def set_secret(
    name: str,
    domain: Domain,
    host: Annotated[list[str] | None, typer.Option(help="Where the proxy may send it. Default: as before.")] = None,
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Set or rotate a secret. Its value is read from standard input, so that no process list or history has it."""
    value = typer.prompt("Value", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read().rstrip("\r\n")
    made = admin("POST", ["secrets"], {"domain": domain, "name": name, "value": value, "hosts": host}, tenant=tenant)
    reach = ", ".join(made["hosts"]) or "no host, so only a skill with `secret_values` can use it"
    show(as_json, made, f"Set {name}, bound to {reach}.")


@secret.command("list")
def list_secrets(tenant: Tenant = None, as_json: Json = False) -> None:
    """List secrets, without their values."""
    found = admin_list(["secrets"], tenant=tenant)
    rows = ((one["domain"], one["name"], ", ".join(one["hosts"]), one["set_at"][:19]) for one in found["secrets"])
    show(as_json, found, table(rows, "No secrets yet. Add one with `skillcell secret set`."))


@secret.command("delete")
def delete_secret(name: str, domain: Domain, tenant: Tenant = None, as_json: Json = False) -> None:
    """Stop a secret's use from the next call on."""
    show(as_json, admin("DELETE", ["secrets", domain, name], tenant=tenant), f"Deleted {name}.")


@approval.command("list")
def list_approvals(tenant: Tenant = None, as_json: Json = False) -> None:
    """List the calls that wait, with all that an approval would cover."""
    found = admin_list(["approvals"], tenant=tenant)
    lines = []
    for one in found["approvals"]:
        lines.append(f"{one['call_id']}  {one['agent']} calls {one['skill']}@{one['version']}, held {one['reason']}")
        for key in ("args", "context", "files"):
            if one[key]:
                lines.append(f"  {key}: {json.dumps(one[key], ensure_ascii=False)}")
    show(as_json, found, "\n".join(lines) or "Nothing waits for approval.")


@approval.command()
def approve(call_id: str, reason: str = "", tenant: Tenant = None, as_json: Json = False) -> None:
    """Let this one call run."""
    done = admin("POST", ["approvals", call_id], {"approve": True, "reason": reason}, tenant=tenant)
    show(as_json, done, "Approved.")


@approval.command()
def reject(call_id: str, reason: str = "", tenant: Tenant = None, as_json: Json = False) -> None:
    """End this call. The caller sees the reason."""
    done = admin("POST", ["approvals", call_id], {"approve": False, "reason": reason}, tenant=tenant)
    show(as_json, done, "Rejected.")
