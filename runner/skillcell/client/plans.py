"""An agent's operations on plans."""

from collections.abc import Iterable, Mapping
from typing import Any

from skillcell.client import calls
from skillcell.client.steps import Request, Steps, segment
from skillcell.contract.plans import PlanEnvelope, Step


def plan(
    steps: Iterable[Step | Mapping[str, Any]],
    *,
    context: dict[str, Any] | None = None,
    given: dict[str, Any] | None = None,
    max_parallel: int | None = None,
    dry_run: bool = False,
    idempotency_key: str | None = None,
    trace_id: str | None = None,
    wait_s: float = 30,
) -> Steps[PlanEnvelope]:
    """Runs steps that may refer to each other's results, and waits up to `wait_s`."""
    options = {
        "context": context,
        "given": given,
        "max_parallel": max_parallel,
        "dry_run": dry_run,
        "trace_id": trace_id,
    }
    return calls.send(PlanEnvelope, "/v1/plans", {"steps": list(steps)}, options, idempotency_key, wait_s)


def wait_plan(plan_id: str, wait_s: float = 30) -> Steps[PlanEnvelope]:
    return calls.poll(PlanEnvelope, f"/v1/plans/{segment(plan_id)}", wait_s)


def cancel_plan(plan_id: str) -> Steps[PlanEnvelope]:
    return calls.fetch(PlanEnvelope, Request("POST", f"/v1/plans/{segment(plan_id)}/cancel"))


def beneath(context: Mapping[str, Any], steps: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """A model's steps, without what they say of names that the host's context has."""
    return [
        step | {"context": {name: fact for name, fact in own.items() if not {name, name.split(".")[0]} & {*context}}}
        if isinstance(own := step.get("context"), dict)
        else step
        for step in steps
    ]
