"""Commands for reviewers."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from skillcell.cli.common import Json, Tenant, admin, connect, download, group, inert, show

app = group("Read and verify the audit log.")


def _lines(what: str, **params: str | None) -> Iterator[bytes]:
    rest = b""
    with connect() as connection:
        for chunk in connection.chunks(f"/v1/admin/audit/{what}", **params):
            *lines, rest = (rest + chunk).split(b"\n")
            yield from lines


@app.command("list")
def list_events(
    tenant: Tenant = None,
    call_id: Annotated[str | None, typer.Option(help="Only this call's events.")] = None,
    as_json: Json = False,
) -> None:
    """Print one event a line, oldest first."""
    for line in _lines("events", tenant=tenant, call_id=call_id):
        text = line.decode()
        if not as_json:
            event = json.loads(text)
            facts = (
                event.get(name)
                for name in ("actor", "skill", "version", "request", "host", "outcome", "rule", "call_id")
            )
            words = " ".join(" ".join(filter(None, facts)).split())
            text = f"{event['seq']:>6}  {event['time'][:19]}Z  {event['type']:<17}  {words}"
        print(inert(text))


@app.command()
def export(out: Annotated[Path, typer.Option()], tenant: Tenant = None, as_json: Json = False) -> None:
    """Write the whole log with its checkpoints, as JSON Lines."""
    download("audit/export", out, tenant=tenant)
    show(as_json, {"file": str(out)}, f"Wrote {out}.")


@app.command("key")
def print_key(tenant: Tenant = None, as_json: Json = False) -> None:
    """Print the public key that verifies the log."""
    found = admin("GET", ["audit", "key"], tenant=tenant)
    show(as_json, found, found["key"])


@app.command()
def verify(
    tenant: Tenant = None,
    file: Annotated[Path | None, typer.Option(help="Verify an export, with no stack.")] = None,
    key: Annotated[str | None, typer.Option(help="What `audit key` printed, or a file that holds it.")] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="A file that keeps the newest checkpoint. The log must extend the one in it.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check every entry against the signed checkpoints."""
    from skillcell.audit.checkpoint import Verifier
    from skillcell.audit.verify import verify
    from skillcell.documents import read_text
    from skillcell.home import write_private

    if file and not key:
        raise typer.BadParameter("--file needs --key")
    if key and len(key) < 255 and Path(key).is_file():
        key = read_text(Path(key), "invalid_request")
    verifier = Verifier.parse(key or admin("GET", ["audit", "key"], tenant=tenant)["key"])
    kept = read_text(checkpoint, "invalid_request") if checkpoint and checkpoint.exists() else None
    if file:
        with file.open("rb") as lines:
            verified = verify(lines, verifier, kept)
    else:
        verified = verify(_lines("export", tenant=tenant), verifier, kept)
    if checkpoint:
        write_private(checkpoint, verified.checkpoint)
    text = (
        f"Verified {verified.entries} entries of {verifier.origin} against {verified.checkpoints} signed checkpoints."
    )
    show(as_json, {"ok": True, **asdict(verified)}, text)
