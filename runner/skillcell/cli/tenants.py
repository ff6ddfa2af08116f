"""Commands for tenants, and for what they use."""

import time
from pathlib import Path
from typing import Annotated

import typer

from skillcell.cli.common import Json, admin, admin_list, download, group, progress, show, table

app = typer.Typer()
tenant = group("Suspend and remove tenants.")
_DRAIN_S = 120


@app.command()
def usage(
    by: Annotated[str, typer.Option(help="Of day, tenant, agent, skill and version.")] = "tenant,agent,skill,version",
    since: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="The first day, in UTC.")] = None,
    until: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="The last day.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it as CSV.")] = None,
    idle: Annotated[bool, typer.Option("--idle", help="List skills that are never called or always fail.")] = False,
    tenant: Annotated[str | None, typer.Option(help="Default: all that the token reaches.")] = None,
    as_json: Json = False,
) -> None:
    """Show calls, errors, latency and worker-seconds."""
    asked = {"tenant": tenant, "since": since, "until": until}
    if idle:
        if csv:
            raise typer.BadParameter("--idle has no CSV")
        found = admin_list(["usage", "idle"], **asked)
        rows = [(name, "never called") for name in found["never_called"]]
        rows += [(one["skill"], f"all {one['calls']} calls failed") for one in found["always_failing"]]
        show(as_json, found, table(rows, "Every skill has had a successful call."))
    elif csv:
        download("usage", csv, by=by.replace(",", " ").split(), format="csv", **asked)
        show(as_json, {"file": str(csv)}, f"Wrote {csv}.")
    else:
        found = admin_list(["usage"], by=by.replace(",", " ").split(), **asked)
        header = [list(found["usage"][0])] if found["usage"] else []
        values = [list(row.values()) for row in found["usage"]]
        show(as_json, found, table(header + values, "No call has ended in that time."))


@tenant.command("list")
def list_tenants(as_json: Json = False) -> None:
    """List the tenants, how each stands, and what in their policies is above their ceilings."""
    found = admin_list(["tenants"])
    lines = [table(found["tenants"].items(), "No tenants yet. Make one with `skillcell policy apply`.")]
    lines += [f"! {name}: {line}" for name, above in found["above_ceilings"].items() for line in above]
    show(as_json, found, "\n".join(lines))


@tenant.command()
def suspend(name: str, as_json: Json = False) -> None:
    """Refuse a tenant's calls and tokens, but for its auditors'. Its data stays."""
    done = admin("POST", ["tenants", name, "suspend"])
    text = f"Suspended {name}."
    if done["installed"]:
        text += "\n  ".join([" Removing it would revoke what others have installed:", *done["installed"]])
    show(as_json, done, text)


@tenant.command()
def resume(name: str, as_json: Json = False) -> None:
    """End a suspension."""
    show(as_json, admin("POST", ["tenants", name, "resume"]), f"Resumed {name}.")


@tenant.command()
def remove(
    name: str,
    export: Annotated[Path, typer.Option(metavar="FILE", help="Where its audit log is written first.")],
    as_json: Json = False,
) -> None:
    """Remove a suspended tenant and its data for good. If this is cut short, run it again."""
    from skillcell.contract import SkillcellError
    from skillcell.core.proofs.checkpoint import VerifierKey
    from skillcell.core.proofs.exports import verify

    if export.exists() or not export.resolve().parent.is_dir():
        raise SkillcellError("conflict", f"{export} exists, or its folder does not.", "Name a new file.")
    deadline = time.monotonic() + _DRAIN_S
    while (count := admin("POST", ["tenants", name, "remove"])["open_calls"]) and time.monotonic() < deadline:
        progress(f"waiting for {count} open calls to end")
        time.sleep(1)
    key = admin("GET", ["audit", "key"], tenant=name)["key"]
    download("audit/export", export, tenant=name)
    with export.open("rb") as lines:
        entries = verify(lines, VerifierKey.parse(key)).entries
    admin("POST", ["tenants", name, "purge"], {"entries": entries})
    text = f"Removed {name}. Its log of {entries} entries is in {export}, and verifies with this key:\n{key}"
    show(as_json, {"removed": name, "file": str(export), "entries": entries, "key": key}, text)
