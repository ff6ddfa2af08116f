"""Commands for tokens and publisher keys."""

import re
from pathlib import Path
from typing import Annotated

import typer

from skillcell.cli.common import Json, Tenant, admin, admin_list, group, progress, show, table

token = group("Make and revoke bearer tokens.")
key = group("Make, trust and revoke publisher keys.")

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _duration(text: str) -> int:
    if match := re.fullmatch(r"([0-9]{1,9})([smhd])", text):
        return int(match[1]) * _SECONDS[match[2]]
    raise typer.BadParameter("write a number and s, m, h or d, such as 90d", param_hint="--expires-in")


@token.command("create")
def create_token(
    tenant: Tenant = None,
    agent: Annotated[str | None, typer.Option(help="An agent of the policy.")] = None,
    role: Annotated[str | None, typer.Option(help="admin, approver, auditor or monitor.")] = None,
    name: Annotated[str | None, typer.Option(help="Who holds a token with a role.")] = None,
    expires_in: Annotated[str, typer.Option(help="Such as 30m, 12h or 90d.")] = "90d",
    as_json: Json = False,
) -> None:
    """Make a token. It is shown this once."""
    for_agent = agent and not role and not name
    for_person = role and name and not agent
    if not (for_agent or for_person):
        raise typer.BadParameter("give --agent, or both --role and --name")
    request = {"tenant": tenant, "role": role or "agent", "name": agent or name, "expires_in_s": _duration(expires_in)}
    made = admin("POST", ["tokens"], request)
    if not as_json:
        progress(f"Token {made['id']} expires at {made['expires_at']}.")
    show(as_json, made, made["token"])


@token.command("list")
def list_tokens(tenant: Tenant = None, as_json: Json = False) -> None:
    """List a tenant's tokens, without their secrets."""
    found = admin_list(["tokens"], tenant=tenant)
    rows = ((t["id"], t["role"], t["name"], "revoked" if t["revoked"] else t["expires_at"]) for t in found["tokens"])
    show(as_json, found, table(rows, "No tokens yet. Make one with `skillcell token create`."))


@token.command("revoke")
def revoke_token(token_id: str, as_json: Json = False) -> None:
    """Refuse a token from its next request on."""
    show(as_json, admin("POST", ["tokens", token_id, "revoke"]), f"Revoked token {token_id}.")


@key.command("create")
def create_key(path: Annotated[Path, typer.Argument()] = Path("publisher.pem"), as_json: Json = False) -> None:
    """Make a key pair on this machine: PATH, and its public half beside it."""
    from skillcell.contract import SkillcellError
    from skillcell.core.crypto import keys
    from skillcell.home import write_private

    public = path.with_suffix(".pub")
    if path.exists() or public.exists() or path == public:
        raise SkillcellError("conflict", f"{path} or {public} exists, or they are one name.", "Choose another path.")
    private = keys.generate()
    write_private(path, private)
    public.write_text(keys.public_half(private))
    made = {"id": keys.key_id(keys.public_half(private)), "private": str(path), "public": str(public)}
    show(as_json, made, f"Made {path}. Trust it with `skillcell key trust {public}`.")


@key.command("trust")
def trust_key(
    path: Annotated[Path, typer.Argument(help="A public key in PEM.")],
    tenant: Tenant = None,
    domain: Annotated[list[str] | None, typer.Option(help="Trust it for these domains only.")] = None,
    as_json: Json = False,
) -> None:
    """Accept images that this key signs."""
    from skillcell.core.crypto import keys
    from skillcell.core.documents import read_text

    # Parsed here, so that a private key given by mistake never leaves this machine.
    pem = keys.to_pem(keys.public_key(read_text(path, "invalid_request")))
    trusted = admin("POST", ["keys"], {"tenant": tenant, "public_key": pem, "domains": domain})
    show(as_json, trusted, f"Trusted key {trusted['id']}.")


@key.command("list")
def list_keys(tenant: Tenant = None, as_json: Json = False) -> None:
    """List the keys that a tenant knows."""
    found = admin_list(["keys"], tenant=tenant)
    rows = (
        (k["id"], "revoked" if k["revoked"] else ", ".join(k["domains"] or ["every domain"])) for k in found["keys"]
    )
    show(as_json, found, table(rows, "No keys."))


@key.command("revoke")
def revoke_key(key_id: str, tenant: Tenant = None, as_json: Json = False) -> None:
    """Stop every release that only this key signed."""
    show(as_json, admin("POST", ["keys", key_id, "revoke"], tenant=tenant), f"Revoked key {key_id}.")
