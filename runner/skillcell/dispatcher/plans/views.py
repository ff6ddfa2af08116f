"""Makes the `PlanEnvelope` that a plan's caller gets."""

from dataclasses import replace
from http import HTTPStatus

from pydantic_core import to_json

from skillcell.contract import Envelope, SkillcellError
from skillcell.core.queue import envelope_json
from skillcell.core.queue.envelope_json import Pieces
from skillcell.dispatcher.calls.results import Reply
from skillcell.dispatcher.identity import Caller
from skillcell.dispatcher.plans.progress import PlanProgress
from skillcell.dispatcher.plans.shares import Owner, PlanShares
from skillcell.dispatcher.plans.step_results import StepResults, lost_result


class PlanViews:
    """A plan's result is stored in a call's envelope, with its steps as the data. No step's data is parsed here."""

    def __init__(self, progress: PlanProgress, step_results: StepResults, shares: PlanShares) -> None:
        self._progress, self._step_results, self._shares = progress, step_results, shares

    async def of(self, caller: Caller | None, reply: Reply) -> Reply:
        """There is no caller if the plan was refused for its token."""
        plan = envelope_json.without_data(reply.body)
        if plan.digest:
            raise SkillcellError("not_found", "That is the id of a call, not of a plan.", "Use /v1/calls.")
        if caller is None:
            return refusal_as_plan(reply)
        owner = Owner(caller.tenant, caller.agent)
        if reply.status == HTTPStatus.ACCEPTED:
            return replace(reply, body=await self._unfinished(owner, plan))
        data = envelope_json.data_of(reply.body)
        steps: Pieces = [b"{}"] if data[:5].tobytes() == b"null" else [data]
        return replace(reply, body=await self._shares.compute(owner, len(data), lambda: _view(plan, steps)))

    async def _unfinished(self, owner: Owner, plan: Envelope) -> bytes:
        steps = await self._shares.threads.run(*owner, self._progress.steps_of, plan.call_id)
        size, bodies = sum(state.size for _, state in steps.values()), {}
        async with self._shares.turn(owner, size):
            for name, (call, state) in steps.items():
                bodies[name] = await self._step_results.read(owner, call, state) or call.failed(lost_result(state))
            return await self._shares.compute(owner, size, lambda: _view(plan, envelope_json.object_of(bodies)))


def refusal_as_plan(refusal: Reply) -> Reply:
    return replace(refusal, body=_view(envelope_json.without_data(refusal.body), [b"{}"]))


def _view(plan: Envelope, steps: Pieces) -> bytes:
    fields = {"plan_id": plan.call_id} | plan.model_dump(include={"status", "result_summary", "error", "dry_run"})
    return b"".join([to_json(fields).removesuffix(b"}"), b',"steps":', *steps, b"}"])
