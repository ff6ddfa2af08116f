"""Checks the steps of a plan or of a composite skill, and compiles them to the program that is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic_core import from_json, to_json

from skillcell import limits
from skillcell.contract import CallRequest, SkillcellError
from skillcell.contract.names import new_id
from skillcell.contract.plans import Step
from skillcell.core.queue.job import SkillJob
from skillcell.dispatcher.calls.authorizer import Authorizer, Permit
from skillcell.dispatcher.calls.checker import CallChecker
from skillcell.dispatcher.calls.tickets import Ticket
from skillcell.dispatcher.identity import Caller, Credentials
from skillcell.dispatcher.plans import sensitive
from skillcell.dispatcher.plans.checking import CheckedStep, PlanChecker
from skillcell.dispatcher.plans.program import PinnedStep, Program
from skillcell.dispatcher.work.threads import FairThreads


@dataclass(frozen=True)
class CompiledPlan:
    """Steps that have passed their checks, and the program that runs them."""

    checked: list[CheckedStep]
    program: Program
    # What it counts for against its tenant's open steps: its own, those of its composite skills, and itself.
    open_steps: int

    def stored(self) -> bytes:
        stored = to_json(self.program)
        try:
            from_json(stored)
        except ValueError as error:
            raise SkillcellError("invalid_plan", "Its values are nested too deeply.", "Flatten them.") from error
        return stored

    def audited(self) -> bytes:
        """Leaves out `given`, which may feed a sensitive argument. Each step's own event has what it was given."""
        steps = [
            dict(pinned.step, args=checked.permit.arguments.redacted(checked.step.args), call_id=pinned.call_id)
            for checked, pinned in zip(self.checked, self.program.steps, strict=True)
        ]
        return to_json({"steps": steps, "context": self.program.context})


class PlanCompiler:
    """Checks steps with the caller's own rights, and pins the version and the call id of each."""

    def __init__(self, authorizer: Authorizer, calls: CallChecker, threads: FairThreads) -> None:
        self._authorizer, self._calls, self._threads = authorizer, calls, threads

    def compile(
        self,
        caller: Caller,
        credentials: Credentials,
        steps: Sequence[Step],
        context: dict[str, Any],
        given: dict[str, Any],
        max_parallel: int,
    ) -> CompiledPlan:
        """Call it in a thread. Even a small plan can take long, since it may name large composite skills."""
        checker = PlanChecker(partial(self._authorizer.permit, caller), partial(self._calls.args_from_thread, caller))
        checked = checker.check(steps, context, given)
        pinned = [_pin(step) for step in checked]
        program = Program(
            steps=pinned, context=context, given=given, max_parallel=max_parallel, credentials=credentials
        )
        return CompiledPlan(checked, program, checker.steps + limits.STEPS_FOR_A_PLAN)

    async def compile_composite(
        self, ticket: Ticket[SkillJob], permit: Permit, request: CallRequest, credentials: Credentials
    ) -> Ticket[SkillJob]:
        """The same ticket, with the program of the skill's steps as its input."""
        job = ticket.job
        return await self._threads.run(job.tenant, job.agent, self._composite, ticket, permit, request, credentials)

    def _composite(
        self, ticket: Ticket[SkillJob], permit: Permit, request: CallRequest, credentials: Credentials
    ) -> Ticket[SkillJob]:
        job, manifest = ticket.job, permit.release.manifest
        files = [{"path": path, "ref": file.id, "executable": file.executable} for path, file in job.files.items()]
        given = {"args": ticket.args, "context": request.context, "files": files}
        caller = Caller(job.tenant, job.agent, job.actor)
        plan = self.compile(caller, credentials, manifest.steps, request.context, given, limits.PARALLEL_STEPS)
        sensitive.check(manifest, ticket.args, plan.checked)
        plan.program.args = ticket.args
        # As a step of a plan, it was already counted with that plan.
        return replace(ticket, input=plan.stored(), plan_steps=0 if job.plan_id else plan.open_steps)


def _pin(checked: CheckedStep) -> PinnedStep:
    version = checked.manifest.version
    if checked.permit.canary:
        # A step that could go to a canary when it was checked still can.
        version += f" || {checked.permit.canary.version}"
    step = checked.step.model_copy(update={"version": version})
    return PinnedStep(step=step, needs=sorted(checked.needs), providers=checked.providers, call_id=new_id())
