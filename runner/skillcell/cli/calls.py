"""Commands for an agent's work."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from skillcell.cli.common import Json, show, table

if TYPE_CHECKING:
    from skillcell.client import Client
    from skillcell.contract import Envelope

app = typer.Typer()

Agent = Annotated[str | None, typer.Option(metavar="[TENANT/]AGENT", help="With an admin's token: call in this name.")]
Wait = Annotated[float, typer.Option("--wait", min=0, help="Seconds to wait. 0 does not.")]


def _client(agent: str | None) -> "Client":
    from skillcell.client import Client

    return Client(agent=agent)


def _object(text: str, option: str) -> dict[str, Any]:
    from pydantic_core import from_json

    from skillcell.contract import SkillcellError

    try:
        value = from_json(text.encode(), allow_inf_nan=False)
        if isinstance(value, dict):
            return value
        problem = "it is another kind of value"
    except ValueError as error:
        problem = str(error)
    raise SkillcellError(
        "invalid_request", f"{option} is not a JSON object: {problem}.", "Write it as '{\"name\": 1}'."
    )


def _report(as_json: bool, envelope: "Envelope") -> None:
    lines = [envelope.result_summary]
    if envelope.error:
        lines = [
            f"{envelope.error.code}: {envelope.error.message}",
            f"hint: {envelope.error.hint}" * bool(envelope.error.hint),
        ]
    if envelope.data is not None:
        lines.append(json.dumps(envelope.data, indent=2, ensure_ascii=False))
    lines += [f"warning: {warning}" for warning in envelope.warnings]
    lines += [f"next: {step}" for step in envelope.next_steps if envelope.final]
    if not envelope.final:
        lines.append(f"next: skillcell result {envelope.call_id}")
    show(as_json, envelope.model_dump(), "\n".join(filter(None, lines)))
    raise typer.Exit(envelope.status == "error")


@app.command()
def call(
    name: str,
    args: Annotated[str, typer.Option(metavar="JSON")] = "{}",
    version: Annotated[str | None, typer.Option(help="Exact, or a range such as ^1.9.0.")] = None,
    context: Annotated[str, typer.Option(metavar="JSON")] = "{}",
    wait_s: Wait = 300,
    agent: Agent = None,
    as_json: Json = False,
) -> None:
    """Call a skill."""
    arguments, facts = _object(args, "--args"), _object(context, "--context")
    _report(as_json, _client(agent).call(name, arguments, version=version, context=facts, wait_s=wait_s))


@app.command()
def result(call_id: str, wait_s: Wait = 300, agent: Agent = None, as_json: Json = False) -> None:
    """Fetch the envelope of an earlier call."""
    _report(as_json, _client(agent).wait(call_id, wait_s))


@app.command()
def skills(agent: Agent = None, as_json: Json = False) -> None:
    """List the skills that an agent may call."""
    found = _client(agent).skills()
    rows = ((skill["name"], skill["version"], skill["description"][:100]) for skill in found)
    show(as_json, {"skills": found}, table(rows, "This agent may call no skill yet."))
