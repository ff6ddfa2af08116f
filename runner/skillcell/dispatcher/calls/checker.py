"""Chooses where a call is parsed and checked: on the event loop, in a thread or in a helper process.

The event loop gets only what is bound to be quick, and only while the agent's budget there lasts. A thread gets the
repairs and the redaction of such calls, which are Python code and so let the loop run. All else goes to a helper.
"""

import gc
import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import CallRequest
from skillcell.core.schema import cost
from skillcell.dispatcher.calls import checks
from skillcell.dispatcher.calls.authorizer import Permit
from skillcell.dispatcher.calls.checks import CheckedValues, Demands, RequestHead
from skillcell.dispatcher.calls.intake import Submission
from skillcell.dispatcher.calls.request_body import RequestBody
from skillcell.dispatcher.identity import Caller
from skillcell.dispatcher.work.budget import CpuBudget
from skillcell.dispatcher.work.processes import HelperProcesses
from skillcell.dispatcher.work.threads import FairThreads

Result = TypeVar("Result")

# What parsing and writing one value weigh, whatever the schema.
_VALUE_WEIGHT = 10
# Quicker work is not charged, so that a light call pays for no accounting. The request rate bounds it.
_FREE_S = 0.001


class CallChecker:
    """Does the work whose cost a call's sender controls, where it holds up nobody else."""

    def __init__(self, threads: FairThreads, helpers: HelperProcesses) -> None:
        self._threads, self._helpers = threads, helpers
        self._loop_budget = CpuBudget(limits.LOOP_CPU_SHARE, limits.LOOP_CPU_BURST_S)

    async def parse(self, caller: Caller, submission: Submission[CallRequest]) -> CallRequest:
        """Of a large request, only the head is returned. Its values are never built in this process."""
        body = body_of(submission)
        if submission.request is None and body and not self._fits_here(caller, body, weight=0):
            read = partial(self._helpers.run, caller.tenant, caller.agent, checks.read_head, submission.parse, body)
            submission.request = await submission.once("head", None, read)
        return self._on_loop(caller, submission.parse_request)

    async def check(
        self, caller: Caller, permit: Permit, request: CallRequest, submission: Submission[CallRequest] | None
    ) -> CheckedValues:
        """A submission is checked once for each release and its conditions. A candidate's trial has no submission."""
        demands = _demands(permit, request)
        if submission is None:
            return await self._check(caller, permit, demands, request, None)
        check = partial(self._check, caller, permit, demands, request, body_of(submission))
        return await submission.once(permit.release.digest, demands, check)

    async def _check(
        self, caller: Caller, permit: Permit, demands: Demands, request: CallRequest, body: bytes | None
    ) -> CheckedValues:
        """`body` is what the request was parsed from. A plan's step and a candidate's trial have none."""
        if body is None:
            body = to_json({"args": request.args, "context": request.context})
        if isinstance(request, RequestHead) or not self._fits_here(caller, body, permit.weight):
            return await self._in_helper(caller, permit, demands, body)

        def clean() -> CheckedValues | None:
            if permit.arguments.has_secrets:
                return None
            return checks.check_clean(permit.arguments, demands, request.args, request.context)

        if checked := self._on_loop(caller, clean):
            return checked
        # A repair may parse a string as JSON, so here the strings count in full.
        if not _is_light(len(body) // 4, permit.weight):
            return await self._in_helper(caller, permit, demands, body)
        return await self._threads.run(
            caller.tenant, caller.agent, checks.check, permit.arguments, demands, request.args, request.context
        )

    def args_from_thread(self, caller: Caller, permit: Permit, args: Any) -> Any:
        """The arguments as the skill would get them, for whoever needs them as values. It blocks."""
        text, manifest = to_json(args), permit.release.manifest
        if _is_light(len(text) // 4 + 1, permit.schema.weight):
            return permit.arguments.check(args)[0]
        sent = (permit.schema.json, manifest.name, not manifest.typed, text)
        return json.loads(self._helpers.run_from_thread(caller.tenant, caller.agent, checks.check_args, *sent))

    async def _in_helper(self, caller: Caller, permit: Permit, demands: Demands, body: bytes) -> CheckedValues:
        fill = not permit.release.manifest.typed
        return await self._helpers.run(
            caller.tenant, caller.agent, checks.check_body, permit.schema.json, fill, demands, body
        )

    def _fits_here(self, caller: Caller, body: bytes, weight: float) -> bool:
        if len(body) > limits.LOOP_BODY_BYTES:
            return False
        if self._loop_budget.is_spent(caller.tenant, caller.agent):
            return False
        return _is_light(cost.values_in(body), weight)

    def _on_loop(self, caller: Caller, work: Callable[[], Result]) -> Result:
        started, since_full_collection = time.thread_time(), gc.get_count()[2]
        try:
            return work()
        finally:
            cpu_s = time.thread_time() - started
            # A full garbage collection is slow for reasons that are not this agent's.
            if cpu_s > _FREE_S and gc.get_count()[2] >= since_full_collection:
                self._loop_budget.charge(caller.tenant, caller.agent, cpu_s)


def body_of(submission: Submission[CallRequest]) -> bytes | None:
    body = submission.parse
    return body.content if isinstance(body, RequestBody) and isinstance(body.content, bytes) else None


def _is_light(values: int, weight: float) -> bool:
    return values * (_VALUE_WEIGHT + weight) <= limits.LOOP_CHECK_COST


def _demands(permit: Permit, request: CallRequest) -> Demands:
    manifest = permit.release.manifest
    return Demands(
        skill=manifest.name,
        kind=manifest.kind,
        scripts=manifest.scripts,
        requires=() if manifest.candidate else manifest.requires,
        conditions=permit.conditions,
        is_cached=bool(manifest.cache_ttl_s),
        has_idempotency_key=bool(request.idempotency_key),
        examples=[one.args for one in manifest.examples if one.result is not None] if request.dry_run else [],
    )
