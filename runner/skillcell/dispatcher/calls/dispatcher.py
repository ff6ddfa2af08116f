"""The one way in for every call: authenticate, resolve, authorise, validate, admit."""

from collections.abc import Callable
from typing import Protocol

from skillcell.contract import CallRequest, SkillcellError
from skillcell.core.events.types import CallAccepted
from skillcell.core.queue.job import CanaryAssignment, Job, SkillJob
from skillcell.dispatcher.calls import dry_run
from skillcell.dispatcher.calls.admission import Admission
from skillcell.dispatcher.calls.authorizer import Authorizer, Permit
from skillcell.dispatcher.calls.checker import CallChecker
from skillcell.dispatcher.calls.checks import conversation_of
from skillcell.dispatcher.calls.intake import Intake, Submission
from skillcell.dispatcher.calls.results import Reply
from skillcell.dispatcher.calls.tickets import Ticket, Validator
from skillcell.dispatcher.identity import Caller, Credentials
from skillcell.dispatcher.work.threads import FairThreads

# The caller did not choose the canary, so a call that only the canary would refuse goes to the baseline.
_FALLS_BACK_TO_BASELINE = ("circuit_open", "invalid_args", "too_large")


class CompositeCompiler(Protocol):
    """Turns the ticket of a composite skill into a plan's. The `plans` package, which builds on this one, has it."""

    async def compile_composite(
        self, ticket: Ticket[SkillJob], permit: Permit, request: CallRequest, credentials: Credentials
    ) -> Ticket[SkillJob]: ...


class Dispatcher:
    """Decides whether a call may run, queues it, and waits for its envelope."""

    def __init__(
        self,
        intake: Intake,
        checker: CallChecker,
        authorizer: Authorizer,
        validator: Validator,
        composites: CompositeCompiler,
        admission: Admission,
        threads: FairThreads,
    ) -> None:
        self._intake, self._authorizer, self._validator = intake, authorizer, validator
        self._checker, self._composites, self._admission, self._threads = checker, composites, admission, threads

    async def call(
        self,
        credentials: Credentials,
        parse: Callable[[], CallRequest],
        call_id: str | None = None,
        plan: Job | None = None,
    ) -> Reply:
        """Answer a call, with a refusal if need be. A plan's step comes with its plan and the id chosen for it."""
        return await self._intake.answer(Submission(credentials, parse, "call.refused", call_id, plan), self.dispatch)

    async def dispatch(self, submission: Submission[CallRequest], use_canary: bool = True) -> Reply:
        """The steps of a call. Each raises to refuse it, and `Intake.answer` audits and answers the refusal."""
        # 1. Authenticate. Only then is the request parsed, so that a stranger causes no work.
        caller = self._intake.authenticate(submission)
        request = await self._checker.parse(caller, submission)

        # 2 and 3. Resolve the release that the call means, and authorise the agent for it.
        permit = await self._authorizer.permit_on_loop(caller, request.skill, request.version)
        permit, canary = self._choose_side(permit, caller, submission, use_canary)

        try:
            # 4. Validate the arguments, the context and the files, and apply the policy's conditions.
            ticket = await self._validator.ticket_for(
                submission.call_id, caller, permit, request, submission, canary, submission.plan
            )
            if ticket.job.traits.runs_steps:
                request = request.model_copy(update={"context": ticket.context})
                ticket = await self._composites.compile_composite(ticket, permit, request, submission.credentials)

            # 5. Admit it: one write checks the quotas, stores the call, audits it and queues it.
            accepted = CallAccepted(rule=permit.rule, signer=permit.release.signer)
            if request.dry_run:
                envelope = await self._threads.run(
                    caller.tenant, caller.agent, dry_run.envelope, ticket.job, permit.release, ticket.example_args
                )
                return await self._admission.record_dry_run(submission.cursor, ticket, accepted, envelope)
            return await self._admission.admit(submission.cursor, ticket, accepted, request.wait_s)
        except SkillcellError as refusal:
            if canary and canary.side == "canary" and refusal.error.code in _FALLS_BACK_TO_BASELINE:
                return await self.dispatch(submission, use_canary=False)
            raise

    def _choose_side(
        self, permit: Permit, caller: Caller, submission: Submission[CallRequest], use_canary: bool
    ) -> tuple[Permit, CanaryAssignment | None]:
        """While a canary runs, its share of the calls gets its release instead of the baseline's."""
        if not (permit.canary and permit.canary_permit):
            return permit, None
        request = submission.parse_request()
        conversation = conversation_of(request)
        plan_id = submission.plan.call_id if submission.plan else None
        # Calls that belong together stay on one side.
        sticky_key = conversation or plan_id or request.idempotency_key or submission.call_id
        conversation_hash = self._validator.fingerprint(caller.agent, conversation) if conversation else ""
        if use_canary and permit.canary.takes(caller.agent, str(sticky_key)):
            return permit.canary_permit, CanaryAssignment(permit.canary.id, "canary", conversation_hash)
        return permit, CanaryAssignment(permit.canary.id, "baseline", conversation_hash)
