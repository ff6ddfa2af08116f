"""Commands that check the audit log without trusting the server."""

import json
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from skillcell import limits
from skillcell.cli.audit import lines_of
from skillcell.cli.common import Json, Tenant, admin, connect, progress, say, show, table
from skillcell.home import Home, write_private

if TYPE_CHECKING:
    from skillcell.core.proofs.checkpoint import VerifierKey

app = typer.Typer()
Key = Annotated[str | None, typer.Option(help="What `audit key` printed, or a file that holds it.")]
Kept = Annotated[Path | None, typer.Option(help="A file that keeps the newest checkpoint. The log must extend it.")]


def _text(path: Path) -> str:
    from skillcell.core.documents import read_text

    return read_text(path, "invalid_request")


def _verifier(key: str | None, tenant: str | None) -> "VerifierKey":
    """The key that `--key` gives, as text or in a file. Without the option, the key that the server names."""
    from skillcell.core.proofs.checkpoint import VerifierKey

    if key is None:
        return VerifierKey.parse(admin("GET", ["audit", "key"], tenant=tenant)["key"])
    if not key or (key.startswith("skillcell/") and "+" in key):
        return VerifierKey.parse(key)
    with _naming_file(Path(key)):
        return VerifierKey.parse(_text(Path(key)))


@contextmanager
def _naming_file(path: Path) -> Iterator[None]:
    """Put the file's name into an error about what it contains."""
    from skillcell.contract import SkillcellError

    try:
        yield
    except SkillcellError as error:
        message = error.error.message.replace("That is not", f"{path} does not hold")
        raise SkillcellError(error.error.code, message, error.error.hint) from None


def _kept(path: Path | None, verifier: "VerifierKey") -> list[str]:
    """The checkpoint that was kept in this file, as a list of one. The list is empty if there is no file."""
    from skillcell.core.proofs.exports import read_kept

    if path is None:
        return []
    if not path.exists():
        progress(f"warning: No checkpoint was kept in {path}, so a rewrite would not show. One is kept there now.")
        return []
    with _naming_file(path):
        note = _text(path)
        read_kept(note, verifier)
    return [note]


@app.command("key")
def print_key(tenant: Tenant = None, as_json: Json = False) -> None:
    """Print the public key that verifies the log."""
    found = admin("GET", ["audit", "key"], tenant=tenant)
    show(as_json, found, found["key"])


@app.command()
def receipt(
    call_id: str,
    out: Annotated[Path | None, typer.Option(help="Default: print it.")] = None,
    contents: Annotated[bool, typer.Option("--contents", help="With the input and result that were hashed.")] = False,
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Get the proof of one call, as a reviewer or as the agent that made it."""
    with connect() as connection:
        path = f"/v1/calls/{quote(call_id, safe='')}/receipt"
        found = connection.request("GET", path, tenant=tenant, contents=contents)
    if contents and not all("payload" in entry for entry in found["entries"]):
        progress("warning: Not every entry has contents. They were erased, or it has none.")
    if out:
        write_private(out, json.dumps(found, indent=2))
        show(as_json, {"file": str(out)}, f"Wrote {out}.")
    else:
        say(json.dumps(found, ensure_ascii=False))


@app.command()
def verify(
    tenant: Tenant = None,
    file: Annotated[Path | None, typer.Option(help="Verify an export, with no stack.")] = None,
    receipt: Annotated[Path | None, typer.Option(help="Verify a receipt, with no stack.")] = None,
    key: Key = None,
    checkpoint: Kept = None,
    copies: Annotated[Path | None, typer.Option(help="A folder of copied checkpoints. It must extend all.")] = None,
    as_json: Json = False,
) -> None:
    """Check every entry against the signed checkpoints, or check one receipt."""
    from skillcell.core.proofs.exports import verify

    if (file or receipt) and not key:
        raise typer.BadParameter("--file and --receipt need --key")
    if receipt and (file or checkpoint or copies):
        raise typer.BadParameter("--receipt goes with --key alone")
    verifier = _verifier(key, tenant)
    if receipt:
        _verify_receipt(receipt, verifier, as_json)
        return
    paths = sorted(copies.glob("*.checkpoint")) if copies else []
    if copies and not paths:
        raise typer.BadParameter(f"{copies} holds no *.checkpoint. Name the tenant's own folder")
    kept = [note for path in (*paths, checkpoint) for note in _kept(path, verifier)]
    if file:
        with file.open("rb") as lines:
            verified = verify(lines, verifier, kept)
    else:
        verified = verify(lines_of("export", tenant=tenant), verifier, kept)
        # A log can have intact entries and still refuse new events. This request fails if it does.
        admin("GET", ["audit", "checkpoint"], tenant=tenant)
    if checkpoint:
        write_private(checkpoint, verified.checkpoint)
    text = f"Verified {verified.entries} entries of {verifier.origin} against {verified.checkpoints} signed checkpoints"
    text += f" and {len(kept)} kept ones." if kept else "."
    if verified.key != str(verifier):
        text += f"\nThe key was rotated. From now on use {verified.key}"
    show(as_json, {"ok": True, **asdict(verified)}, text)


def _verify_receipt(path: Path, verifier: "VerifierKey", as_json: bool) -> None:
    from skillcell.contract.audit import Receipt
    from skillcell.core import documents
    from skillcell.core.proofs import inclusion

    text = documents.read_text(path, "invalid_request", limits.RECEIPT_BYTES)
    found = documents.validate(Receipt, documents.parse_json(text, path, "invalid_request"), path, "invalid_request")
    proved = inclusion.verify(found, verifier)
    rows = (
        (name, json.dumps(fact, ensure_ascii=False) if isinstance(fact, dict) else fact)
        for name, fact in proved.items()
    )
    text = table(((name, value) for name, value in rows if value), "")
    show(as_json, {"ok": True, **proved}, f"The receipt holds.\n{text}")


@app.command("checkpoint")
def newest(keep: Kept = None, key: Key = None, tenant: Tenant = None, as_json: Json = False) -> None:
    """Print the newest checkpoint. With --keep, check by a short proof that it extends the kept one, and keep it."""
    from skillcell.core.proofs import merkle
    from skillcell.core.proofs.checkpoint import broken
    from skillcell.core.proofs.exports import read_kept

    verifier = _verifier(key, tenant)
    old = next((read_kept(note, verifier) for note in _kept(keep, verifier)), None)
    found = admin("GET", ["audit", "checkpoint"], tenant=tenant, since=old.size if old else None)
    new = verifier.after(found["handovers"]).open(found["checkpoint"])
    if old and not merkle.extends(old.size, old.root, new.size, new.root, list(map(b64decode, found["consistency"]))):
        raise broken(f"its {new.size} entries do not extend the {old.size} of the kept checkpoint")
    if keep:
        write_private(keep, found["checkpoint"])
    show(as_json, found, found["checkpoint"].removesuffix("\n"))


@app.command("rotate-key")
def rotate_key(as_json: Json = False) -> None:
    """Give every log a new key. Run it in the dispatcher's home, with all dispatchers stopped."""
    from skillcell.local.rotation import rotate

    tenants = rotate(Home())
    show(as_json, {"rotated": tenants}, f"{len(tenants)} logs have new keys, which their old ones vouch for.")
