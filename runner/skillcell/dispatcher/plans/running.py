"""Runs one plan's steps, each as an ordinary call, as soon as those that it needs have succeeded."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import redis
from pydantic_core import to_json
from sqlalchemy.exc import SQLAlchemyError

from skillcell import limits
from skillcell.contract import CallRequest, Envelope, SkillcellError
from skillcell.contract.manifest import find_fact, provided_facts
from skillcell.core import documents
from skillcell.core.queue.job import Job
from skillcell.core.schema import references
from skillcell.dispatcher.calls.dispatcher import Dispatcher
from skillcell.dispatcher.calls.results import Reply, Results
from skillcell.dispatcher.identity import Caller
from skillcell.dispatcher.plans import offload
from skillcell.dispatcher.plans.program import PinnedStep, Program

_WAIT_S = 60
# How often a step that meets a quota or an outage is sent again before that is its end.
_TRIES = 120


class PlanRun:
    def __init__(self, dispatcher: Dispatcher, results: Results, job: Job, input: bytes, resumed: bool) -> None:
        self._dispatcher, self._results, self._job, self._resumed = dispatcher, results, job, resumed
        program = self.program = Program.model_validate_json(input)
        self._input_bytes, self._result_bytes = len(input), 0
        self._steps = {one.step.id: one for one in program.steps}
        # How each step stands, and which of those are not stored yet.
        self.envelopes: dict[str, Envelope] = {}
        self.unsaved: set[str] = set()
        self._known = dict(program.given) | dict.fromkeys(self._steps)
        self._ended = {name: asyncio.Event() for name in self._steps}
        self._slots = asyncio.Semaphore(program.max_parallel)
        self._active = 0
        self._stop: SkillcellError | None = None
        self._stopped = asyncio.Event()

    @property
    def blocked_on_approval(self) -> bool:
        """Whether only an approver can move it on."""
        return not self._active and any(one.status == "awaiting_approval" for one in self.envelopes.values())

    @property
    def caller(self) -> Caller:
        return Caller(self._job.tenant, self._job.agent, self._job.actor)

    async def all_steps(self) -> dict[str, Envelope]:
        async with asyncio.TaskGroup() as tasks:
            for one in self.program.steps:
                tasks.create_task(self._step(one))
        return {name: self.envelopes[name] for name in self._steps}

    def result(self, template: Any) -> Any:
        return references.substitute(template, self._known)

    async def stop(self, why: SkillcellError) -> None:
        """No step starts, and those under way are cancelled."""
        self._stop = self._stop or why
        self._stopped.set()
        open = [one for name, one in self._steps.items() if name in self.envelopes and not self.envelopes[name].final]
        await asyncio.gather(*(self._results.cancel(self.caller, one.call_id) for one in open), return_exceptions=True)

    async def _step(self, one: PinnedStep) -> None:
        name = one.step.id
        for needed in one.needs:
            await self._ended[needed].wait()
        envelope = self.envelopes.get(name)
        if not (envelope and envelope.final):
            try:
                envelope = await self._outcome(one)
            except SkillcellError as error:
                envelope = stand_in_envelope(one, "error", error.error.message, error=error.error)
        size = len(to_json([envelope.data, envelope.files]))
        if self._result_bytes + size <= limits.PLAN_RESULT_BYTES or envelope.data is None:
            self._result_bytes += size
        else:
            message = f"The step ended, but the plan's results passed {limits.PLAN_RESULT_BYTES // limits.MB} MB."
            too_large = SkillcellError("too_large", message, "Fetch its call by its id.", kind="fatal").error
            envelope = stand_in_envelope(one, "error", message, error=too_large)
        self._note(name, envelope)
        self._known[name] = {
            "data": envelope.data,
            **envelope.model_dump(include={"files", "result_summary", "call_id"}),
        }
        self._ended[name].set()

    def _note(self, name: str, envelope: Envelope) -> None:
        if self.envelopes.get(name) is not envelope:
            self.envelopes[name] = envelope
            self.unsaved.add(name)

    async def _outcome(self, one: PinnedStep) -> Envelope:
        if failed := [name for name in one.needs if self.envelopes[name].status != "success"]:
            raise SkillcellError(
                "skipped", f"It did not run, because step {failed[0]} did not succeed.", "See that step."
            )
        async with self._slots:
            self._active += 1
            try:
                envelope = await self._begin(one)
                while envelope.status in ("queued", "running"):
                    envelope = await self._wait(one, envelope)
            finally:
                self._active -= 1
        # One that waits for a person holds no slot.
        while not envelope.final:
            envelope = await self._wait(one, envelope)
        return envelope

    async def _begin(self, one: PinnedStep) -> Envelope:
        job, name = self._job, one.step.id
        if self._resumed and (
            found := await _patiently(lambda: self._results.find(job.tenant, job.agent, one.call_id))
        ):
            return Envelope.model_validate_json(found.envelope)
        if self._resumed and "call.accepted" in await _patiently(
            lambda: self._results.logged_types(job.tenant, one.call_id)
        ):
            raise SkillcellError(
                "outcome_unknown", "It ran, but its result expired before the plan went on.", "See the log."
            )
        request = await offload.run(self._input_bytes + self._result_bytes, lambda: self._request(one))
        for _ in range(_TRIES):
            if self._stop:
                raise self._stop
            self._note(name, stand_in_envelope(one, "running", "It has been sent."))
            reply = await self._dispatcher.call(self.program.credentials, lambda: request, one.call_id, job)
            envelope = Envelope.model_validate_json(reply.body)
            if reply.status != 503 and not (envelope.error and envelope.error.code == "rate_limited"):
                break
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), reply.retry_after_s or 1)
        return envelope

    def _request(self, one: PinnedStep) -> CallRequest:
        step = one.step
        filled = references.substitute({"args": step.args, "context": step.context, "files": step.files}, self._known)
        context = self.program.context | filled["context"]
        for name, provider in one.providers.items():
            source = self.envelopes[provider]
            facts = provided_facts(source.data, source.files)
            context = _with(context, [name] if name in facts else name.split("."), find_fact(facts, name))
        fields = {
            "skill": step.skill,
            "version": step.version,
            "args": filled.get("args", {}),
            "context": context,
            # A reference to all of a step's files stands for each of them.
            "files": [file for item in filled["files"] for file in (item if isinstance(item, list) else [item])],
            # A dispatcher that has lost the plan may not know it yet.
            "idempotency_key": f"plan:{one.call_id}",
            "trace_id": self._job.trace_id,
            "traceparent": self._job.traceparent,
            "wait_s": _WAIT_S,
        }
        return documents.validate(CallRequest, fields, f"Step {step.id}", "invalid_args")

    async def _wait(self, one: PinnedStep, envelope: Envelope) -> Envelope:
        self._note(one.step.id, envelope)
        reply: Reply = await _patiently(
            lambda: self._results.fetch(self._job.tenant, self._job.agent, one.call_id, _WAIT_S)
        )
        return Envelope.model_validate_json(reply.body)


def _with(context: Any, path: list[str], value: Any) -> dict[str, Any]:
    """A copy, in which all that stands beside the path stays."""
    found = context if isinstance(context, dict) else {}
    return found | {path[0]: _with(found.get(path[0]), path[1:], value) if path[1:] else value}


async def _patiently(read: Callable[[], Awaitable[Any]]) -> Any:
    while True:
        try:
            return await read()
        except (redis.RedisError, SQLAlchemyError):
            pass
        except SkillcellError as error:
            if error.error.code != "unavailable":
                raise
        await asyncio.sleep(0.5)


def stand_in_envelope(one: PinnedStep, status: Any, summary: str, **more: Any) -> Envelope:
    """For a step that has no envelope of its own."""
    named = {"skill": one.step.skill, "version": one.step.version and one.step.version.partition(" ")[0]}
    return Envelope(call_id=one.call_id, status=status, result_summary=summary, **named, **more)
