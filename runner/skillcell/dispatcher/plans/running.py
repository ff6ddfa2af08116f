"""Runs one plan's steps, each as an ordinary call, as soon as those that it needs have succeeded."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.queue import envelope_json
from skillcell.core.queue.job import Job
from skillcell.dispatcher.calls.dispatcher import Dispatcher
from skillcell.dispatcher.calls.results import Reply, Results
from skillcell.dispatcher.identity import Caller
from skillcell.dispatcher.plans.filling import Referable, request_of
from skillcell.dispatcher.plans.program import Program
from skillcell.dispatcher.plans.shares import Owner, PlanShares
from skillcell.dispatcher.plans.step_results import StepResults, lost_result, until_available
from skillcell.dispatcher.plans.steps import CompactStep, StepState

# The longest single wait for a step's call. A step that takes longer is waited for again.
_WAIT_S = 60
_LONGEST_BACKOFF_S = 10
_CANCELLED_AT_ONCE = 64


@dataclass(frozen=True)
class StepServices:
    """What the runs of all plans use."""

    dispatcher: Dispatcher
    results: Results
    step_results: StepResults
    shares: PlanShares


class PlanRun:
    """One dispatcher's run of one plan. If it is `resumed`, another run may already have sent some of the steps."""

    def __init__(self, services: StepServices, job: Job, input: bytes, resumed: bool) -> None:
        """This parses the input, so a large one is for a thread."""
        self._services, self._shares, self._job, self._resumed = services, services.shares, job, resumed
        self._owner = Owner(job.tenant, job.agent)
        program = Program.model_validate_json(input)
        self._credentials, self._max_parallel = program.credentials, program.max_parallel
        self._context, self.args = to_json(program.context), to_json(program.args)
        self.given = {name: to_json(value) for name, value in program.given.items()}
        self.roots = frozenset([*program.given, *(pinned.step.id for pinned in program.steps)])
        self._steps = {pinned.step.id: CompactStep.of(pinned, self.roots) for pinned in program.steps}

        # How each step that has begun stands, and the ids of those whose state is not saved in Redis yet.
        self.states: dict[str, StepState] = {}
        self.unsaved: set[str] = set()
        self.result_bytes = 0
        self._awaiting_approval: set[str] = set()

        # For each step that has not ended, the steps that it still waits for.
        self._unmet = {step.id: set(step.needs) for step in self._steps.values()}
        self._needed_by: dict[str, list[CompactStep]] = defaultdict(list)
        for step in self._steps.values():
            for needed in step.needs:
                self._needed_by[needed].append(step)
        self._ready = deque(step for step in self._steps.values() if not step.needs)
        # How many steps hold one of the `max_parallel` slots.
        self._active = 0
        self._may_go_on = asyncio.Event()
        self._stop_reason: SkillcellError | None = None
        self._stopped = asyncio.Event()

    def restore(self, saved: dict[str, StepState]) -> None:
        for name, state in saved.items():
            self._set_state(name, state)
        self.unsaved.clear()

    @property
    def blocked_on_approval(self) -> bool:
        """Whether only an approver can move it on."""
        return bool(self._awaiting_approval) and not self._active and not self._ready

    async def run_steps(self) -> None:
        """Run the plan to its end. Only a step that is under way has a task."""
        try:
            async with asyncio.TaskGroup() as tasks:
                while self._unmet:
                    if self._ready and self._take_slot():
                        tasks.create_task(self._step(self._ready.popleft()))
                    else:
                        self._may_go_on.clear()
                        await self._may_go_on.wait()
        finally:
            # A task that is cancelled before it begins cannot give its own slot back.
            while self._active:
                self._give_slot_back()

    def _take_slot(self) -> bool:
        if self._active >= self._max_parallel:
            return False
        if self._active and not self._shares.parallel_steps.take(self._owner, 1):
            return False
        self._active += 1
        return True

    def _give_slot_back(self) -> None:
        self._active -= 1
        if self._active:
            self._shares.parallel_steps.give_back(self._owner, 1)
        self._may_go_on.set()

    async def envelopes(self, needed: Collection[str] | None = None) -> dict[str, bytes]:
        """Each step's last envelope, in the plan's order. A lost result is an error, unless it is not `needed`."""
        found = {}
        for name, step in self._steps.items():
            if body := await self._read(name):
                found[name] = body
                continue
            lost = lost_result(self.states[name])
            if needed is None or name in needed or self.states[name].status != "success":
                found[name] = step.call.failed(lost)
            else:
                found[name] = step.call.stand_in("success", "", warnings=[lost.error.message])
        return found

    async def _read(self, name: str) -> bytes | None:
        call, state = self._steps[name].call, self.states[name]
        return await until_available(lambda: self._services.step_results.read(self._owner, call, state))

    def forget_results(self) -> None:
        self._services.step_results.forget(self._owner, (step.call.call_id for step in self._steps.values()))

    async def stop(self, why: SkillcellError) -> None:
        """Start no more steps, and cancel those that are under way."""
        self._stop_reason = self._stop_reason or why
        self._stopped.set()
        caller = Caller(self._job.tenant, self._job.agent, self._job.actor)
        call_ids = [self._steps[name].call.call_id for name, state in self.states.items() if not state.final]
        for start in range(0, len(call_ids), _CANCELLED_AT_ONCE):
            some = call_ids[start : start + _CANCELLED_AT_ONCE]
            await asyncio.gather(*(self._services.results.cancel(caller, one) for one in some), return_exceptions=True)

    async def _step(self, step: CompactStep) -> None:
        """It begins with a slot."""
        try:
            try:
                if step.id not in self.states or not self.states[step.id].final:
                    await self._begin(step)
                while self.states[step.id].status in ("queued", "running"):
                    await self._wait(step)
            finally:
                self._give_slot_back()
            # A step that waits for an approver has given up its slot, so that the others can go on.
            while not self.states[step.id].final:
                await self._wait(step)
        except SkillcellError as error:
            self._note(step, step.call.failed(error), in_call=False)
        del self._unmet[step.id]
        for later in self._needed_by[step.id]:
            self._unmet[later.id].remove(step.id)
            if not self._unmet[later.id]:
                self._ready.append(later)
        self._may_go_on.set()

    def _note(self, step: CompactStep, body: bytes, in_call: bool) -> None:
        """Take an envelope as the step's latest. It is `in_call` if it could be fetched again by the call's id."""
        state = StepState(envelope_json.without_data(body).status, len(body), body)
        if state.final and in_call:
            if self.result_bytes + state.size > limits.PLAN_RESULT_BYTES + limits.PLAN_OVERRUN_BYTES:
                self._note(step, step.call.failed(_no_room_for(state)), in_call=False)
                return
            self._services.step_results.keep(self._owner, step.call.call_id, body)
            state = StepState(state.status, state.size, None)
        self._set_state(step.id, state)

    def _set_state(self, name: str, state: StepState) -> None:
        if self.states.get(name) == state:
            return
        self.states[name] = state
        self.unsaved.add(name)
        if state.final:
            self.result_bytes += state.size
        if state.status == "awaiting_approval":
            self._awaiting_approval.add(name)
        else:
            self._awaiting_approval.discard(name)

    async def _begin(self, step: CompactStep) -> None:
        """Send the step's call, again if need be, until the answer is not a passing refusal."""
        if failed := [name for name in step.needs if self.states[name].status != "success"]:
            raise _skipped(f"step {failed[0]} did not succeed", "See that step.")
        if self._resumed and await self._was_sent_before(step):
            return
        give_up_at, backoff_s, in_doubt = time.monotonic() + limits.STEP_DEFERRAL_S, 0.5, False
        while True:
            reply = await self._send(step, in_doubt)
            envelope = envelope_json.without_data(reply.body)
            code = envelope.error.code if envelope.error else None
            in_doubt = in_doubt or code == "outcome_unknown"
            left_s = give_up_at - time.monotonic()
            if left_s <= 0 or not (reply.status == HTTPStatus.SERVICE_UNAVAILABLE or code == "rate_limited"):
                self._note(step, reply.body, in_call=envelope.status == "success")
                return
            self._note(step, step.call.stand_in("queued", f"It will be sent again. {envelope.result_summary}"), False)
            # Each refusal is logged, and so uses up some of the quotas that the step may be waiting for.
            backoff_s = min(backoff_s * 1.5, _LONGEST_BACKOFF_S)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), min(max(reply.retry_after_s or 0, backoff_s), left_s))

    async def _send(self, step: CompactStep, in_doubt: bool) -> Reply:
        """A step that is `in_doubt` may have been accepted already, so it is too late to skip it."""
        size = len(step.template) + len(self._context)
        for root, times in step.reads.items():
            size += times * (len(self.given[root]) if root in self.given else self.states[root].size)
        async with self._shares.turn(self._owner, size):
            self._check_may_start(in_doubt)
            known = Referable(self.roots, self.given, await self._envelopes_read_by(step))
            request = await self._shares.compute(
                self._owner, size, lambda: request_of(self._job, step, self._context, known)
            )
            self._check_may_start(in_doubt)
            self._note(step, step.call.stand_in("running", "It has been sent."), in_call=False)
            return await self._services.dispatcher.call(self._credentials, request, step.call.call_id, self._job)

    def _check_may_start(self, in_doubt: bool) -> None:
        if self._stop_reason:
            raise SkillcellError.of(self._stop_reason.error)
        if self.result_bytes >= limits.PLAN_RESULT_BYTES and not in_doubt:
            cause = f"the plan's results had reached {limits.PLAN_RESULT_BYTES // limits.MB} MB"
            raise _skipped(cause, "Pass large data as files, or run the rest as another plan.")

    async def _envelopes_read_by(self, step: CompactStep) -> dict[str, bytes]:
        found = {}
        for name in step.reads.keys() - self.given.keys():
            if (body := await self._read(name)) is None:
                raise _skipped(f"the result of step {name} has expired or was erased", "See that step.")
            found[name] = body
        return found

    async def _was_sent_before(self, step: CompactStep) -> bool:
        """Whether an earlier run of the plan sent the step's call. If so, its envelope is noted."""
        results, call_id = self._services.results, step.call.call_id
        async with self._shares.turn(self._owner):
            if found := await until_available(lambda: results.find(*self._owner, call_id)):
                self._note(step, found.envelope, in_call=True)
                return True
            if "call.accepted" in await until_available(lambda: results.logged_types(self._job.tenant, call_id)):
                message = "It ran, but its result expired or was erased before the plan went on."
                raise SkillcellError("outcome_unknown", message, "See the log.")
        return False

    async def _wait(self, step: CompactStep) -> None:
        reply = await until_available(lambda: self._services.results.fetch(*self._owner, step.call.call_id, _WAIT_S))
        self._note(step, reply.body, in_call=True)


def _skipped(cause: str, hint: str) -> SkillcellError:
    return SkillcellError("skipped", f"It did not run, because {cause}.", hint)


def _no_room_for(state: StepState) -> SkillcellError:
    how = "succeeded" if state.status == "success" else "failed"
    message = f"It {how}, but other steps had filled the plan's results while it ran."
    return SkillcellError("too_large", message, "Fetch its call by its id.", kind="fatal")
