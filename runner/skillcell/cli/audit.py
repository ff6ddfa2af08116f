"""Commands that read the audit log."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from skillcell.cli.common import Json, Tenant, admin, connect, download, group, inert, progress, show, table

app = group("Read and verify the audit log.")
Text = str | None
When = Annotated[str | None, typer.Option(metavar="TIME", help="A whole day, 2027-01-31, or 2027-01-31T09:00. UTC.")]
_SHOWN = ("actor", "skill", "version", "request", "host", "outcome", "rule", "call_id")


def lines_of(what: str, **params: Any) -> Iterator[bytes]:
    """Stream the lines of the route `/v1/admin/audit/WHAT`."""
    rest = b""
    with connect() as connection:
        for chunk in connection.chunks(f"/v1/admin/audit/{what}", **params):
            *lines, rest = (rest + chunk).split(b"\n")
            yield from filter(None, lines)


def _event_line(event: dict[str, Any]) -> str:
    details = " ".join(event[name] for name in _SHOWN if event.get(name))
    return f"{event['seq']:>6}  {event['time'][:19]}Z  {event['type']:<17}  {' '.join(details.split())}"


@app.command("list")
def list_events(
    context: typer.Context,
    since: When = None,
    until: When = None,
    type: Annotated[Text, typer.Option(help="Such as call.finished.")] = None,
    agent: Text = None,
    skill: Text = None,
    domain: Text = None,
    outcome: Annotated[Text, typer.Option(help="success, or an error's code.")] = None,
    rule: Text = None,
    host: Text = None,
    trace_id: Text = None,
    call_id: Text = None,
    denied: Annotated[bool, typer.Option("--denied", help="Only what a rule, signature or token stopped.")] = False,
    after: Annotated[int | None, typer.Option(metavar="SEQ", help="Start after this entry.")] = None,
    before: Annotated[int | None, typer.Option(metavar="SEQ", help="End before this entry.")] = None,
    limit: int | None = None,
    newest_first: Annotated[bool, typer.Option("--newest-first")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing new events.")] = False,
    format: Annotated[Literal["jsonl", "csv", "ocsf"] | None, typer.Option(help="For other programs.")] = None,
    out: Annotated[Path | None, typer.Option(help="Write a file, by default JSON Lines.")] = None,
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Print the events that match, one a line, oldest first."""
    # Every other option is a query parameter of the same name.
    asked = {name: value for name, value in context.params.items() if name not in ("out", "as_json")}
    if out and follow:
        raise typer.BadParameter("--follow prints, so redirect it in place of --out")
    if out:
        download("audit/events", out, **asked)
        show(as_json, {"file": str(out)}, f"Wrote {out}.")
        return
    matched = False
    for line in lines_of("events", **asked):
        matched = True
        text = line.decode().removesuffix("\r")
        if not (as_json or format):
            text = _event_line(json.loads(text))
        print(inert(text), flush=follow)
    if not matched:
        progress("No event matches. Each value must be spelt exactly as in the log.")


@app.command("show")
def show_call(call_id: str, tenant: Tenant = None, as_json: Json = False) -> None:
    """Print all that the log has of one call. An admin also sees its input and result."""
    found = admin("GET", ["audit", "calls", call_id], tenant=tenant)
    show(as_json, found, json.dumps(found["events"], indent=2, ensure_ascii=False))


@app.command()
def export(out: Annotated[Path, typer.Option()], tenant: Tenant = None, as_json: Json = False) -> None:
    """Write the whole log with its checkpoints, as JSON Lines."""
    download("audit/export", out, tenant=tenant)
    show(as_json, {"file": str(out)}, f"Wrote {out}.")


@app.command()
def review(
    since: Annotated[Text, typer.Option(metavar="YYYY-MM-DD", help="Count use and denials from this day.")] = None,
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Report who can call across domains, which skills hold permissions, what is unused and what was denied."""
    found = admin("GET", ["audit", "review"], tenant=tenant, since=since)
    titles = ("Calls across domains", "Skills with permissions", "Unused permissions", "Denied")
    parts = []
    for title, rows in zip(titles, found.values(), strict=True):
        cells = [[", ".join(cell) if isinstance(cell, list) else cell for cell in row.values()] for row in rows]
        header = [list(rows[0])] if rows else []
        parts.append(f"{title}\n{table(header + cells, 'None.')}")
    show(as_json, found, "\n\n".join(parts))


@app.command()
def erase(
    call_id: Text = None,
    trace_id: Text = None,
    agent: Text = None,
    skill: Text = None,
    since: When = None,
    until: When = None,
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Erase the arguments and results of the events that match, for good. Every proof still holds."""
    asked = {"call_id": call_id, "trace_id": trace_id, "agent": agent, "skill": skill, "since": since, "until": until}
    done = admin("POST", ["audit", "erase"], asked, tenant=tenant)
    show(as_json, done, f"Erased {done['erased']} payloads.")
