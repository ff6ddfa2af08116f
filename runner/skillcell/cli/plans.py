"""Commands for plans."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skillcell.cli.calls import Agent, Out, Wait, client_of
from skillcell.cli.common import Json, group, json_object, show, table

if TYPE_CHECKING:
    from skillcell.client import Client
    from skillcell.contract.plans import PlanEnvelope

app = group("Run steps that build on each other.")


def _report(as_json: bool, client: "Client", plan: "PlanEnvelope", out: Path | None) -> None:
    folder = out or Path("skillcell-out", plan.plan_id)
    saved = [
        str(client.save(file, folder / name)) for name, step in plan.steps.items() for file in step.files if plan.final
    ]
    lines = [
        table(((name, step.status, step.result_summary) for name, step in plan.steps.items()), ""),
        plan.result_summary,
    ]
    lines += [f"hint: {plan.error.hint}"] if plan.error and plan.error.hint else []
    lines += [f"saved: {path}" for path in saved] if plan.final else [f"next: skillcell plan result {plan.plan_id}"]
    show(as_json, plan.model_dump() | {"saved": saved}, "\n".join(filter(None, lines)))
    raise typer.Exit(plan.status == "error")


@app.command()
def run(
    file: Annotated[Path, typer.Argument(help="YAML or JSON with `steps`.")],
    context: Annotated[str, typer.Option(metavar="JSON")] = "{}",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the plan and run nothing.")] = False,
    out: Out = None,
    wait_s: Wait = 300,
    agent: Agent = None,
    as_json: Json = False,
) -> None:
    """Check a plan whole, and run it."""
    from skillcell.contract.plans import PlanRequest
    from skillcell.core import documents

    text = documents.read_text(file, "invalid_plan")
    found = (
        [documents.parse_json(text, file, "invalid_plan")]
        if file.suffix == ".json"
        else documents.parse_yaml(text, file, "invalid_plan")
    )
    stated = found[0] if len(found) == 1 else found or None
    request = documents.validate(
        PlanRequest, {"steps": stated} if isinstance(stated, list) else stated, file, "invalid_plan"
    )
    options = request.model_dump(include={"given", "max_parallel", "idempotency_key", "trace_id"})
    facts, client = request.context | json_object(context, "--context"), client_of(agent)
    _report(
        as_json,
        client,
        client.plan(request.steps, context=facts, dry_run=dry_run or request.dry_run, wait_s=wait_s, **options),
        out,
    )


@app.command()
def result(plan_id: str, out: Out = None, wait_s: Wait = 300, agent: Agent = None, as_json: Json = False) -> None:
    """Fetch an earlier plan."""
    client = client_of(agent)
    _report(as_json, client, client.wait_plan(plan_id, wait_s), out)


@app.command()
def cancel(plan_id: str, agent: Agent = None, as_json: Json = False) -> None:
    """Cancel the steps under way, and start no more."""
    plan = client_of(agent).cancel_plan(plan_id)
    show(as_json, plan.model_dump(), plan.result_summary)
