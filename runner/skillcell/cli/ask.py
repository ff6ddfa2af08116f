"""The command that lets a model drive the skills."""

from typing import Annotated

import typer

from skillcell.cli.calls import Agent, Wait, client_of
from skillcell.cli.common import Json, json_object, progress, show

app = typer.Typer()


@app.command()
def ask(
    request: str,
    model: Annotated[str, typer.Option(envvar="SKILLCELL_MODEL", help="At OPENAI_BASE_URL, with OPENAI_API_KEY.")],
    chooser: Annotated[str | None, typer.Option(help="A smaller model that plans. Default: the same.")] = None,
    context: Annotated[str, typer.Option(metavar="JSON")] = "{}",
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds for each answer of a model.")] = 60,
    wait_s: Wait = 120,
    agent: Agent = None,
    as_json: Json = False,
) -> None:
    """Have a model choose skills for a request, run them, and answer from their results."""
    from pydantic_core import to_jsonable_python

    from skillcell.ask import Model, ask

    answering = Model(model, timeout_s=timeout)
    choosing = Model(chooser, timeout_s=timeout) if chooser else None
    facts = json_object(context, "--context")
    answer = ask(client_of(agent), request, answering, chooser=choosing, context=facts, wait_s=wait_s)
    show(as_json, to_jsonable_python(answer), answer.text)
    if not as_json:
        progress(f"trace {answer.trace_id}" + (f", plan {answer.plan_id}" if answer.plan_id else ""))
    raise typer.Exit(1 if answer.status == "failed" else 0)
