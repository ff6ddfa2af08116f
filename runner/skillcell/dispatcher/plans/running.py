"""Runs one plan's steps, each as an ordinary call, as soon as those that it needs have succeeded."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import redis
from pydantic_core import to_json
from sqlalchemy.exc import SQLAlchemyError

from skillcell import limits
from skillcell.contract import CallRequest, Envelope, SkillcellError, Status
from skillcell.contract.manifest import find_fact, provided_facts
from skillcell.core import documents
from skillcell.core.queue.job import Job
from skillcell.core.schema import references
from skillcell.dispatcher.calls.dispatcher import Dispatcher
from skillcell.dispatcher.calls.results import Reply, Results
from skillcell.dispatcher.identity import Caller
from skillcell.dispatcher.plans import offload
from skillcell.dispatcher.plans.program import PinnedStep, Program

# The longest single wait for a step's call. A step that takes longer is waited for again.
_WAIT_S = 60
# A step that meets a quota or an outage is sent this many times before it counts as failed.
_TRIES = 120


class PlanRun:
    """One dispatcher's run of one plan. If it is `resumed`, another run may already have sent some of the steps."""

    def __init__(self, dispatcher: Dispatcher, results: Results, job: Job, input: bytes, resumed: bool) -> None:
        self._dispatcher, self._results, self._job, self._resumed = dispatcher, results, job, resumed
        program = self.program = Program.model_validate_json(input)
        self._input_bytes = len(input)
        self._result_bytes = 0
        self._steps = {pinned.step.id: pinned for pinned in program.steps}
        # The latest envelope of each step, and the ids of the steps whose envelope is not saved in Redis yet.
        self.envelopes: dict[str, Envelope] = {}
        self.unsaved: set[str] = set()
        # What references can name. A step's value is None until it ends.
        self._referable = dict(program.given) | dict.fromkeys(self._steps)
        self._ended = {name: asyncio.Event() for name in self._steps}
        self._slots = asyncio.Semaphore(program.max_parallel)
        # How many steps hold one of those slots.
        self._active = 0
        self._stop_reason: SkillcellError | None = None
        self._stopped = asyncio.Event()

    @property
    def blocked_on_approval(self) -> bool:
        """Whether only an approver can move it on."""
        return not self._active and any(one.status == "awaiting_approval" for one in self.envelopes.values())

    @property
    def caller(self) -> Caller:
        return Caller(self._job.tenant, self._job.agent, self._job.actor)

    async def all_steps(self) -> dict[str, Envelope]:
        """Run the plan to its end, and return each step's final envelope in the plan's order."""
        async with asyncio.TaskGroup() as tasks:
            for pinned in self.program.steps:
                tasks.create_task(self._step(pinned))
        return {name: self.envelopes[name] for name in self._steps}

    def result(self, template: Any) -> Any:
        """The template with its references filled in from the steps' results."""
        return references.substitute(template, self._referable)

    async def stop(self, why: SkillcellError) -> None:
        """Start no more steps, and cancel those that are under way."""
        self._stop_reason = self._stop_reason or why
        self._stopped.set()
        cancellations = [
            self._results.cancel(self.caller, pinned.call_id)
            for name, pinned in self._steps.items()
            if name in self.envelopes and not self.envelopes[name].final
        ]
        await asyncio.gather(*cancellations, return_exceptions=True)

    async def _step(self, pinned: PinnedStep) -> None:
        name = pinned.step.id
        for needed in pinned.needs:
            await self._ended[needed].wait()
        envelope = self.envelopes.get(name)
        if not (envelope and envelope.final):
            try:
                envelope = await self._run_step(pinned)
            except SkillcellError as error:
                envelope = stand_in_envelope(pinned, "error", error.error.message, error=error.error)
        size = len(to_json([envelope.data, envelope.files]))
        if self._result_bytes + size <= limits.PLAN_RESULT_BYTES or envelope.data is None:
            self._result_bytes += size
        else:
            message = f"The step ended, but the plan's results passed {limits.PLAN_RESULT_BYTES // limits.MB} MB."
            too_large = SkillcellError("too_large", message, "Fetch its call by its id.", kind="fatal").error
            envelope = stand_in_envelope(pinned, "error", message, error=too_large)
        self._set_envelope(name, envelope)
        self._referable[name] = {
            "data": envelope.data,
            **envelope.model_dump(include={"files", "result_summary", "call_id"}),
        }
        self._ended[name].set()

    def _set_envelope(self, name: str, envelope: Envelope) -> None:
        if self.envelopes.get(name) is not envelope:
            self.envelopes[name] = envelope
            self.unsaved.add(name)

    async def _run_step(self, pinned: PinnedStep) -> Envelope:
        if failed := [name for name in pinned.needs if self.envelopes[name].status != "success"]:
            raise SkillcellError(
                "skipped", f"It did not run, because step {failed[0]} did not succeed.", "See that step."
            )
        async with self._slots:
            self._active += 1
            try:
                envelope = await self._begin(pinned)
                while envelope.status in ("queued", "running"):
                    envelope = await self._wait(pinned, envelope)
            finally:
                self._active -= 1
        # A step that waits for an approver gives up its slot, so that the others can go on.
        while not envelope.final:
            envelope = await self._wait(pinned, envelope)
        return envelope

    async def _begin(self, pinned: PinnedStep) -> Envelope:
        """Send the step's call, and return the first envelope that is not a passing refusal."""
        job, name = self._job, pinned.step.id
        if self._resumed and (earlier := await self._sent_before(pinned)):
            return earlier
        request = await offload.run(self._input_bytes + self._result_bytes, lambda: self._request(pinned))
        for _ in range(_TRIES):
            if self._stop_reason:
                raise self._stop_reason
            self._set_envelope(name, stand_in_envelope(pinned, "running", "It has been sent."))
            reply = await self._dispatcher.call(self.program.credentials, lambda: request, pinned.call_id, job)
            envelope = Envelope.model_validate_json(reply.body)
            rate_limited = envelope.error is not None and envelope.error.code == "rate_limited"
            if reply.status != HTTPStatus.SERVICE_UNAVAILABLE and not rate_limited:
                break
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), reply.retry_after_s or 1)
        return envelope

    async def _sent_before(self, pinned: PinnedStep) -> Envelope | None:
        """The envelope of the step's call, if an earlier run of the plan sent it."""
        job = self._job
        if found := await _until_available(lambda: self._results.find(job.tenant, job.agent, pinned.call_id)):
            return Envelope.model_validate_json(found.envelope)
        if "call.accepted" in await _until_available(lambda: self._results.logged_types(job.tenant, pinned.call_id)):
            message = "It ran, but its result expired before the plan went on."
            raise SkillcellError("outcome_unknown", message, "See the log.")
        return None

    def _request(self, pinned: PinnedStep) -> CallRequest:
        step = pinned.step
        filled = references.substitute(
            {"args": step.args, "context": step.context, "files": step.files}, self._referable
        )
        context = self.program.context | filled["context"]
        for name, provider in pinned.providers.items():
            source = self.envelopes[provider]
            facts = provided_facts(source.data, source.files)
            # A name with dots may be one key, such as a file's name.
            path = [name] if name in facts else name.split(".")
            context = _with_value_at(context, path, find_fact(facts, name))
        fields = {
            "skill": step.skill,
            "version": step.version,
            "args": filled.get("args", {}),
            "context": context,
            # A reference to all of a step's files stands for each of them.
            "files": [file for item in filled["files"] for file in (item if isinstance(item, list) else [item])],
            # A dispatcher that has lost the lease may not know it yet, so two of them could send this step.
            "idempotency_key": f"plan:{pinned.call_id}",
            "trace_id": self._job.trace_id,
            "traceparent": self._job.traceparent,
            "wait_s": _WAIT_S,
        }
        return documents.validate(CallRequest, fields, f"Step {step.id}", "invalid_args")

    async def _wait(self, pinned: PinnedStep, envelope: Envelope) -> Envelope:
        self._set_envelope(pinned.step.id, envelope)
        reply: Reply = await _until_available(
            lambda: self._results.fetch(self._job.tenant, self._job.agent, pinned.call_id, _WAIT_S)
        )
        return Envelope.model_validate_json(reply.body)


def _with_value_at(context: Any, path: list[str], value: Any) -> dict[str, Any]:
    """A copy of `context` with `value` at `path`, and everything else unchanged."""
    existing = context if isinstance(context, dict) else {}
    key, *deeper = path
    if deeper:
        value = _with_value_at(existing.get(key), deeper, value)
    return existing | {key: value}


async def _until_available(read: Callable[[], Awaitable[Any]]) -> Any:
    """Try the read until it is answered. An outage must not fail a step whose call may have succeeded."""
    while True:
        try:
            return await read()
        except (redis.RedisError, SQLAlchemyError):
            pass
        except SkillcellError as error:
            if error.error.code != "unavailable":
                raise
        await asyncio.sleep(0.5)


def stand_in_envelope(pinned: PinnedStep, status: Status, summary: str, **more: Any) -> Envelope:
    """An envelope for a step whose call has not given one."""
    # While a canary runs, a step is pinned to `BASELINE || CANARY`.
    version = pinned.step.version.partition(" ")[0] if pinned.step.version else None
    return Envelope(
        call_id=pinned.call_id, skill=pinned.step.skill, version=version, status=status, result_summary=summary, **more
    )
