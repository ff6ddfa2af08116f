"""An agent's operations on plans."""

from collections.abc import Iterable, Mapping
from typing import Any

from skillcell.client import calls
from skillcell.client.operations import ApiRequest, Operation, segment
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
) -> Operation[PlanEnvelope]:
    """Runs steps that may refer to each other's results, and waits up to `wait_s`."""
    options = {
        "context": context,
        "given": given,
        "max_parallel": max_parallel,
        "dry_run": dry_run,
        "trace_id": trace_id,
    }
    return calls.send(PlanEnvelope, "/v1/plans", {"steps": list(steps)}, options, idempotency_key, wait_s)


def wait_plan(plan_id: str, wait_s: float = 30) -> Operation[PlanEnvelope]:
    return calls.poll(PlanEnvelope, f"/v1/plans/{segment(plan_id)}", wait_s)


def cancel_plan(plan_id: str) -> Operation[PlanEnvelope]:
    return calls.fetch(PlanEnvelope, ApiRequest("POST", f"/v1/plans/{segment(plan_id)}/cancel"))


def without_host_context(context: Mapping[str, Any], steps: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """A model's steps, without the context that the host sets itself.

    A step's own context overrides the plan's, so a model could otherwise replace a fact such as `user` or `user.id`.
    """

    def set_by_host(name: str) -> bool:
        return name in context or name.split(".")[0] in context

    cleaned = []
    for step in steps:
        if isinstance(own := step.get("context"), dict):
            step = step | {"context": {name: fact for name, fact in own.items() if not set_by_host(name)}}
        cleaned.append(step)
    return cleaned
