"""Accepts a plan. It becomes a record in the queue, which a dispatcher runs."""

from collections.abc import Callable

from skillcell.contract.plans import PlanRequest
from skillcell.core.events.types import CallAccepted
from skillcell.dispatcher.calls import dry_run
from skillcell.dispatcher.calls.admission import Admission
from skillcell.dispatcher.calls.intake import Intake, Submission
from skillcell.dispatcher.calls.results import Reply
from skillcell.dispatcher.calls.tickets import Validator
from skillcell.dispatcher.identity import Credentials
from skillcell.dispatcher.plans import offload
from skillcell.dispatcher.plans.compiler import PlanCompiler


class Planner:
    """Does for a plan what `Dispatcher` does for a call."""

    def __init__(self, intake: Intake, compiler: PlanCompiler, validator: Validator, admission: Admission) -> None:
        self._intake, self._compiler, self._validator, self._admission = intake, compiler, validator, admission

    async def submit(self, credentials: Credentials, parse: Callable[[], PlanRequest]) -> Reply:
        return await self._intake.answer(Submission(credentials, parse, "plan.refused"), self._accept)

    async def _accept(self, submission: Submission[PlanRequest]) -> Reply:
        caller = self._intake.authenticate(submission)
        request = submission.parse_request()

        plan = await self._compiler.compile(
            caller, submission.credentials, request.steps, request.context, request.given, request.max_parallel
        )
        stored = plan.stored()
        audited = await offload.run(len(stored), plan.audited)
        ticket = self._validator.ticket_for_plan(submission.call_id, caller, request, stored, audited, plan.open_steps)

        if request.dry_run:
            steps = {one.step.id: dry_run.envelope(ticket.job, one.permit.release, one.sample) for one in plan.checked}
            summary = f"Dry run: all {len(steps)} steps would be accepted, and none ran."
            envelope = ticket.job.envelope("success", summary, data=steps, dry_run=True)
            return await self._admission.record_dry_run(submission.cursor, ticket, CallAccepted(), envelope)
        accepted = CallAccepted(steps=len(plan.checked))
        return await self._admission.admit(submission.cursor, ticket, accepted, request.wait_s)
