"""Commands for plans."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skillcell.cli.calls import Agent, Out, Wait, client_of
from skillcell.cli.common import Json, group, json_object, show, table

if TYPE_CHECKING:
    from skillcell.client import Client
    from skillcell.contract.plans import PlanEnvelope, PlanRequest

app = group("Run steps that build on each other.")


def _report(as_json: bool, client: "Client", plan: "PlanEnvelope", out: Path | None) -> None:
    folder = out or Path("skillcell-out", plan.plan_id)
    saved = []
    if plan.final:
        saved = [str(client.save(file, folder / name)) for name, step in plan.steps.items() for file in step.files]
    rows = ((name, step.status, step.result_summary) for name, step in plan.steps.items())
    lines = [table(rows, ""), plan.result_summary]
    if plan.error and plan.error.hint:
        lines.append(f"hint: {plan.error.hint}")
    lines += [f"saved: {path}" for path in saved]
    if not plan.final:
        lines.append(f"next: skillcell plan result {plan.plan_id}")
    show(as_json, plan.model_dump() | {"saved": saved}, "\n".join(filter(None, lines)))
    raise typer.Exit(1 if plan.status == "error" else 0)


def _read_plan(file: Path) -> "PlanRequest":
    """A file may hold a whole request, a list of steps, or one step in each YAML document."""
    from skillcell.contract.plans import PlanRequest
    from skillcell.core import documents

    text = documents.read_text(file, "invalid_plan")
    if file.suffix == ".json":
        content = documents.parse_json(text, file, "invalid_plan")
    else:
        found = documents.parse_yaml(text, file, "invalid_plan")
        content = found[0] if len(found) == 1 else found or None
    if isinstance(content, list):
        content = {"steps": content}
    return documents.validate(PlanRequest, content, file, "invalid_plan")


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
    request = _read_plan(file)
    options = request.model_dump(include={"given", "max_parallel", "idempotency_key", "trace_id"})
    facts = request.context | json_object(context, "--context")
    client = client_of(agent)
    plan = client.plan(request.steps, context=facts, dry_run=dry_run or request.dry_run, wait_s=wait_s, **options)
    _report(as_json, client, plan, out)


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
