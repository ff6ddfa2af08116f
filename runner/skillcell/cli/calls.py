"""Commands for an agent's work."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skillcell.cli.common import Json, json_object, progress, show, table

if TYPE_CHECKING:
    from skillcell.client import Client
    from skillcell.contract import Envelope

app = typer.Typer()

Agent = Annotated[str | None, typer.Option(metavar="[TENANT/]AGENT", help="With an admin's token: call in this name.")]
Out = Annotated[Path | None, typer.Option(help="Where its files are saved. Default: skillcell-out/CALL_ID.")]
Wait = Annotated[float, typer.Option("--wait", min=0, help="Seconds to wait. 0 does not.")]
Trace = Annotated[str | None, typer.Option(help="The trace of an earlier search, to join.")]


def client_of(agent: str | None) -> "Client":
    from skillcell.client import Client

    return Client(agent=agent)


def _report(as_json: bool, client: "Client", envelope: "Envelope", out: Path | None) -> None:
    # The skill chooses its files' names, so by default they go to a new folder where they can overwrite nothing.
    folder = out or Path("skillcell-out", envelope.call_id)
    try:
        saved = [str(client.save(file, folder)) for file in envelope.files]
    except Exception:
        progress(f"The call is done, but its files are not saved. Try `skillcell result {envelope.call_id} --out DIR`.")
        raise
    show(as_json, envelope.model_dump() | ({"saved": saved} if saved else {}), _envelope_text(envelope, saved))
    raise typer.Exit(1 if envelope.status == "error" else 0)


def _envelope_text(envelope: "Envelope", saved: list[str]) -> str:
    if envelope.error:
        lines = [f"{envelope.error.code}: {envelope.error.message}"]
        if envelope.error.hint:
            lines.append(f"hint: {envelope.error.hint}")
    else:
        lines = [envelope.result_summary]
    if isinstance(envelope.data, dict) and envelope.data.keys() == {"exit_code", "stdout", "stderr"}:
        lines += [str(envelope.data[stream]).rstrip("\n") for stream in ("stdout", "stderr")]
    elif isinstance(envelope.data, str):
        lines.append(envelope.data)
    elif envelope.data is not None:
        lines.append(json.dumps(envelope.data, indent=2, ensure_ascii=False))
    lines += [f"saved: {path}" for path in saved]
    lines += [f"warning: {warning}" for warning in envelope.warnings]
    if envelope.final:
        lines += [f"next: {step}" for step in envelope.next_steps]
    else:
        lines.append(f"next: skillcell result {envelope.call_id}")
    return "\n".join(filter(None, lines))


def _split_file_option(option: str) -> tuple[Path, str | None]:
    """`LOCAL=PATH` as its two parts. A file that really has `=` in its name is taken whole."""
    if Path(option).exists() or "=" not in option:
        return Path(option), None
    local, _, path = option.rpartition("=")
    return Path(local), path


@app.command()
def call(
    name: str,
    args: Annotated[str, typer.Option(metavar="JSON")] = "{}",
    version: Annotated[str | None, typer.Option(help="Exact, or a range such as ^1.9.0.")] = None,
    context: Annotated[str, typer.Option(metavar="JSON")] = "{}",
    file: Annotated[
        list[str] | None, typer.Option(metavar="LOCAL[=PATH]", help="A file or folder for its working folder.")
    ] = None,
    out: Out = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the call and run nothing.")] = False,
    idempotency_key: Annotated[str | None, typer.Option(help="A repeat returns the first call's result.")] = None,
    trace_id: Trace = None,
    wait_s: Wait = 300,
    agent: Agent = None,
    as_json: Json = False,
) -> None:
    """Call a skill."""
    arguments = json_object(args, "--args")
    facts = json_object(context, "--context")
    client = client_of(agent)
    files = [attached for option in file or () for attached in client.attach(*_split_file_option(option))]
    envelope = client.call(
        name,
        arguments,
        version=version,
        context=facts,
        files=files,
        dry_run=dry_run,
        idempotency_key=idempotency_key,
        trace_id=trace_id,
        wait_s=wait_s,
    )
    _report(as_json, client, envelope, out)


@app.command()
def result(call_id: str, out: Out = None, wait_s: Wait = 300, agent: Agent = None, as_json: Json = False) -> None:
    """Fetch the envelope of an earlier call."""
    client = client_of(agent)
    _report(as_json, client, client.wait(call_id, wait_s), out)


@app.command()
def cancel(call_id: str, agent: Agent = None, as_json: Json = False) -> None:
    """End a call that waits or runs."""
    envelope = client_of(agent).cancel(call_id)
    show(as_json, envelope.model_dump(), envelope.result_summary)


@app.command()
def skills(
    query: Annotated[str | None, typer.Argument(help="A request to search by.")] = None,
    domain: Annotated[str | None, typer.Option(help="Only this domain's.")] = None,
    limit: int | None = None,
    offset: int = 0,
    trace_id: Trace = None,
    agent: Agent = None,
    as_json: Json = False,
) -> None:
    """List the skills that an agent may call, or search them."""
    found = client_of(agent).search(query, limit=limit, domain=domain, offset=offset, trace_id=trace_id)
    rows = []
    for one in found.skills:
        score = [] if one.score is None else [f"{one.score:.3f}"]
        rows.append((one.name, one.version, *score, one.description[:100]))
    lines = [table(rows, "No skills to show." if found.total else "This agent may call no skill yet.")]
    lines += [one.deprecated or "" for one in found.skills]
    if found.verdict:
        if found.clarify:
            lines.append(found.clarify.question)
        elif found.verdict == "none":
            lines.append("Nothing fits well.")
        lines.append(f"{found.method} search, trace {found.trace_id}")
    elif len(found.skills) < found.total:
        domains = ", ".join(f"{name} ({count})" for name, count in found.domains.items())
        lines.append(f"{len(found.skills)} of {found.total}. Search, or use --offset or --domain: {domains}.")
    show(as_json, found.model_dump(), "\n".join(filter(None, lines)))


@app.command()
def read(
    name: str,
    path: Annotated[str | None, typer.Argument(help="A bundled file. Default: the instructions.")] = None,
    version: str | None = None,
    agent: Agent = None,
    as_json: Json = False,
) -> None:
    """Print a skill's instructions, or one of its files."""
    if path is None:
        found = client_of(agent).describe(name, version)
        files = ", ".join(file.path for file in found.files)
        show(as_json, found.model_dump(), f"{found.instructions}\n\nFiles: {files}")
        return
    content = client_of(agent).read(name, path, version)
    if as_json or sys.stdout.isatty():
        text = content.decode(errors="replace").replace("\r\n", "\n")
        show(as_json, {"path": path, "text": text}, text)
    else:
        sys.stdout.buffer.write(content)


@app.command()
def mcp(agent: Agent = None) -> None:
    """Serve an agent's skills to an MCP client, over standard input and output."""
    import asyncio

    from skillcell.mcp.stdio import serve

    asyncio.run(serve(agent))
