"""Accepts a plan, or the call of a composite skill. Either becomes a call record that a dispatcher runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import from_json, to_json

from skillcell import limits
from skillcell.contract import CallRequest, SkillcellError
from skillcell.contract.manifest import Manifest
from skillcell.contract.names import new_id
from skillcell.contract.plans import PlanRequest, Step
from skillcell.core.queue.job import Job
from skillcell.dispatcher.calls import dry_run
from skillcell.dispatcher.calls.admission import Ticket
from skillcell.dispatcher.calls.authorizer import Permit
from skillcell.dispatcher.calls.dispatcher import Dispatcher
from skillcell.dispatcher.calls.results import Reply
from skillcell.dispatcher.calls.tickets import Tickets
from skillcell.dispatcher.identity import Caller, Credentials
from skillcell.dispatcher.plans import offload, sensitive
from skillcell.dispatcher.plans.checking import Checked, PlanChecker
from skillcell.dispatcher.plans.program import Pinned, Program


class Planner:
    def __init__(self, dispatcher: Dispatcher, tickets: Tickets) -> None:
        self._dispatcher, self._tickets = dispatcher, tickets

    async def submit(self, credentials: Credentials, read: Callable[[], PlanRequest]) -> Reply:
        async def accept(cursor: int, plan_id: str, caller: Caller, request: PlanRequest) -> Reply | None:
            checked, weight = await self._check(caller, request.steps, request.context, request.given)
            program = _program(checked, credentials, request.context, request.given, request.max_parallel)
            stored = _stored(program)
            recorded = await offload.run(len(stored), lambda: _recorded(checked, program))
            ticket = replace(self._tickets.for_plan(plan_id, caller, request, stored, recorded), steps=weight)
            if not request.dry_run:
                return await self._dispatcher.admit(cursor, ticket, request.wait_s, steps=len(checked))
            steps = {
                one.step.id: dry_run.envelope(_as_step(ticket.job, one), one.manifest, one.sample) for one in checked
            }
            summary = f"Dry run: all {len(steps)} steps would be accepted, and none ran."
            return await self._dispatcher.rehearse(
                cursor, ticket, ticket.job.envelope("success", summary, data=steps, dry_run=True)
            )

        return await self._dispatcher.guarded(credentials, read, accept, "plan")

    async def compose(
        self,
        credentials: Credentials,
        caller: Caller,
        manifest: Manifest,
        ticket: Ticket,
        args: Any,
        request: CallRequest,
    ) -> Ticket:
        """Its steps are checked, and later called, with the caller's own rights."""
        files = [
            {"path": path, "ref": file.id, "executable": file.executable} for path, file in ticket.job.files.items()
        ]
        given = {"args": args, "context": request.context, "files": files}
        checked, weight = await self._check(caller, manifest.steps, request.context, given)
        await offload.run(len(ticket.input), lambda: sensitive.check(manifest, args, checked))
        program = _program(checked, credentials, request.context, given, limits.PARALLEL_STEPS)
        stored = _stored(program.model_copy(update={"args": args}))
        # As a step, it is counted with its plan.
        return replace(ticket, input=stored, steps=0 if ticket.job.plan_id else weight)

    async def _check(
        self, caller: Caller, steps: Sequence[Step], context: dict[str, Any], given: Mapping[str, Any]
    ) -> tuple[list[Checked], int]:
        """The steps, and what the plan counts for against its tenant's open steps."""
        checker = PlanChecker(lambda skill, version: self._dispatcher.authorizer.permit(caller, skill, version))
        size = len(to_json([steps, context, given]))
        checked = await offload.run(size, lambda: checker.check(steps, context, given))
        return checked, checker.steps + limits.STEPS_FOR_A_PLAN


def _stored(program: Program) -> bytes:
    try:
        from_json(stored := to_json(program))
    except ValueError as error:
        raise SkillcellError("invalid_plan", "Its values are nested too deeply.", "Flatten them.") from error
    return stored


def _recorded(checked: list[Checked], program: Program) -> bytes:
    """Without `given`, which may feed a sensitive argument. Each step's own call has what it was given."""
    steps = [
        dict(pinned.step, args=one.permit.arguments.redacted(one.step.args), call_id=pinned.call_id)
        for one, pinned in zip(checked, program.steps, strict=True)
    ]
    return to_json({"steps": steps, "context": program.context})


def _program(
    checked: list[Checked], credentials: Credentials, context: dict[str, Any], given: dict[str, Any], max_parallel: int
) -> Program:
    steps = [
        Pinned(
            step=one.step.model_copy(update={"version": _pinned(one.permit)}),
            needs=sorted(one.needs),
            providers=one.providers,
            call_id=new_id(),
        )
        for one in checked
    ]
    return Program(steps=steps, context=context, given=given, max_parallel=max_parallel, credentials=credentials)


def _pinned(permit: Permit) -> str:
    """A step that may go to a canary still may."""
    return permit.release.manifest.version + (f" || {permit.canary.version}" if permit.canary else "")


def _as_step(plan: Job, one: Checked) -> Job:
    named = {"skill": one.manifest.name, "version": one.manifest.version, "digest": one.permit.release.digest}
    return plan.model_copy(update=named)
