"""Accepts a plan. It becomes a record in the queue, which a dispatcher runs."""

from collections.abc import Callable

from skillcell.contract import Envelope
from skillcell.contract.plans import PlanRequest
from skillcell.core.events.types import CallAccepted
from skillcell.core.queue.job import PlanJob
from skillcell.dispatcher.calls import dry_run
from skillcell.dispatcher.calls.admission import Admission
from skillcell.dispatcher.calls.intake import Intake, Submission
from skillcell.dispatcher.calls.results import Reply
from skillcell.dispatcher.calls.tickets import Ticket, Validator
from skillcell.dispatcher.identity import Caller, Credentials
from skillcell.dispatcher.plans.compiler import PlanCompiler
from skillcell.dispatcher.plans.views import PlanViews
from skillcell.dispatcher.work.threads import FairThreads


class Planner:
    """Does for a plan what `Dispatcher` does for a call."""

    def __init__(
        self,
        intake: Intake,
        compiler: PlanCompiler,
        validator: Validator,
        admission: Admission,
        views: PlanViews,
        threads: FairThreads,
    ) -> None:
        self._intake, self._compiler, self._validator, self._admission = intake, compiler, validator, admission
        self._views, self._threads = views, threads

    async def submit(self, credentials: Credentials, parse: Callable[[], PlanRequest], as_plan: bool = False) -> Reply:
        """The reply is a call's envelope with the steps as its data, or with `as_plan` a `PlanEnvelope`."""
        submission = Submission(credentials, parse, "plan.refused")
        reply = await self._intake.answer(submission, self._accept)
        return await self._views.of(submission.caller, reply) if as_plan else reply

    async def _accept(self, submission: Submission[PlanRequest]) -> Reply:
        caller = self._intake.authenticate(submission)
        ticket, dry_envelope = await self._threads.run(caller.tenant, caller.agent, self._check, caller, submission)
        request = submission.parse_request()
        if dry_envelope:
            return await self._admission.record_dry_run(submission.cursor, ticket, CallAccepted(), dry_envelope)
        accepted = CallAccepted(steps=len(request.steps))
        return await self._admission.admit(submission.cursor, ticket, accepted, request.wait_s)

    def _check(self, caller: Caller, submission: Submission[PlanRequest]) -> tuple[Ticket[PlanJob], Envelope | None]:
        """The plan's ticket, and for a dry run its envelope."""
        request = submission.parse_request()
        plan = self._compiler.compile(
            caller, submission.credentials, request.steps, request.context, request.given, request.max_parallel
        )
        ticket = self._validator.ticket_for_plan(
            submission.call_id, caller, request, plan.stored(), plan.audited(), plan.open_steps
        )
        if not request.dry_run:
            return ticket, None
        steps = {one.step.id: dry_run.envelope(ticket.job, one.permit.release, one.sample) for one in plan.checked}
        summary = f"Dry run: all {len(steps)} steps would be accepted, and none ran."
        return ticket, ticket.job.envelope("success", summary, data=steps, dry_run=True)
