"""A call's values are checked where that holds up nobody, with the same outcome everywhere."""

import asyncio
import json
import math
import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from skillcell import limits
from skillcell.contract import CallRequest, SkillcellError
from skillcell.contract.manifest import Manifest
from skillcell.core.catalog.entries import Release
from skillcell.core.policy.conditions import Condition
from skillcell.core.schema import cost
from skillcell.core.schema.arguments import Arguments
from skillcell.dispatcher.admin import slow_work
from skillcell.dispatcher.calls.authorizer import ArgumentSchema, Permit
from skillcell.dispatcher.calls.checker import CallChecker
from skillcell.dispatcher.calls.checks import read_head
from skillcell.dispatcher.calls.dispatcher import Dispatcher
from skillcell.dispatcher.calls.intake import Submission
from skillcell.dispatcher.calls.request_body import RequestBody
from skillcell.dispatcher.identity import Caller, Credentials
from skillcell.dispatcher.work.processes import HelperProcesses
from skillcell.dispatcher.work.threads import FairThreads
from tests.support.stack import until

DIGEST = "sha256:" + "0" * 64
PLAIN = {"type": "object", "properties": {"n": {"type": "integer", "default": 1}, "data": {}}}
# Each level tries the next one twice, so refusing any value takes 2**40 steps.
DOUBLING = {
    "properties": {"n": {"$ref": "#/$defs/0"}},
    "$defs": {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {"type": "string"}},
}


class Recorded:
    """Notes each function that is sent to threads or helpers, and calls it on the spot."""

    def __init__(self, place, sent):
        self.place, self.sent = place, sent

    async def run(self, tenant, agent, function, *arguments):
        self.sent.append(self.place)
        return function(*arguments)


def permit_for(schema, digest=DIGEST):
    manifest = Manifest.model_construct(
        name="skill", kind="function", parameters=schema, cache_ttl_s=5, source_hash=DIGEST, tenant="shop"
    )
    return Permit(Release.model_construct(manifest=manifest, digest=digest), "role", ArgumentSchema(manifest))


async def check(checker, schema, args, agent="bot"):
    body = json.dumps({"skill": "skill", "args": args, "context": {"b": "é", "a": 1e20}}).encode()
    submission = Submission(Credentials.of("", ""), RequestBody(CallRequest, body, "key"), "call.refused")
    caller = Caller("shop", agent, agent)
    request = await checker.parse(caller, submission)
    return await checker.check(caller, permit_for(schema), request, submission)


@pytest.mark.parametrize(
    ("schema", "args", "places"),
    [
        (PLAIN, {"n": 2}, []),
        (PLAIN, {"data": "some, text, " * 90_000}, []),
        (PLAIN, {"n": "2"}, ["thread"]),
        (PLAIN, {"n": "2", "data": "x" * 100_000}, ["helper"]),
        (PLAIN, {"data": [0.5] * 20_000}, ["helper", "helper"]),
        (PLAIN, {"data": "x" * 3 * limits.MB}, ["helper", "helper"]),
        (DOUBLING, {}, ["helper"]),
    ],
    ids=["clean", "1 MB", "repaired", "large and repaired", "many values", "3 MB", "slow schema"],
)
def test_only_a_check_that_is_bound_to_be_quick_runs_on_the_event_loop(schema, args, places):
    sent = []
    checker = CallChecker(Recorded("thread", sent), Recorded("helper", sent))
    # However slow this machine is, the budget plays no part here.
    checker._loop_budget.charge = lambda *_: None
    asyncio.run(check(checker, schema, args))
    assert sent == places


def test_an_agent_that_has_spent_its_time_on_the_event_loop_is_checked_by_helpers():
    sent = []
    checker = CallChecker(Recorded("thread", sent), Recorded("helper", sent))
    checker._loop_budget.charge("shop", "greedy", 100)
    asyncio.run(check(checker, PLAIN, {}, "quiet"))
    assert sent == []
    asyncio.run(check(checker, PLAIN, {}, "greedy"))
    assert sent == ["helper", "helper"]


def test_a_helper_gives_the_same_values_and_refusals_as_the_dispatcher():
    args = {"n": "2", "data": {"z": [1e20, 2**70, -0.0, 3.0], "a": "é\n😀"}}

    async def outcomes(checker):
        with pytest.raises(SkillcellError) as refusal:
            await check(checker, PLAIN, {"m": 1})
        return await check(checker, PLAIN, args), refusal.value.error

    async def both():
        helpers = HelperProcesses()
        checker = CallChecker(FairThreads(), helpers)
        async with helpers.running():
            here = await outcomes(checker)
            checker._loop_budget.charge("shop", "bot", 1000)
            return here, await outcomes(checker)

    here, there = asyncio.run(both())
    assert here == there
    assert here[0].canonical_given_args == json.dumps(args, sort_keys=True).encode()


def submitted(**fields):
    body = json.dumps({"skill": "skill", **fields}).encode()
    return Submission(Credentials.of("", ""), RequestBody(CallRequest, body, "key"), "call.refused")


@pytest.mark.parametrize(("fields", "runs"), [({}, 2), ({"n": "no"}, 2), (None, 1)], ids=["valid", "bad", "malformed"])
def test_deciding_again_repeats_no_slow_check(fields, runs):
    sent, caller, data = [], Caller("shop", "bot", "bot"), [0.5] * 20_000
    checker = CallChecker(Recorded("thread", sent), Recorded("helper", sent))
    submission = submitted(wait_s=data) if fields is None else submitted(args={"data": data, **fields})

    async def decide():
        try:
            return await checker.check(caller, permit_for(PLAIN), await checker.parse(caller, submission), submission)
        except SkillcellError as refusal:
            return refusal.error

    assert asyncio.run(decide()) == asyncio.run(decide())
    assert len(sent) == runs


def test_a_call_is_checked_again_for_another_release_or_other_conditions():
    checker, caller = CallChecker(Recorded("thread", []), Recorded("helper", [])), Caller("shop", "bot", "bot")
    submission = submitted(args={"n": 2})

    def checked(permit):
        return asyncio.run(checker.check(caller, permit, submission.parse_request(), submission))

    assert checked(permit_for(PLAIN)).restriction is None
    condition = Condition.model_construct(when={}, then="require_approval")
    assert checked(replace(permit_for(PLAIN), conditions=(("rule", condition),))).restriction
    assert checked(permit_for(PLAIN)).restriction is None
    with pytest.raises(SkillcellError):
        checked(permit_for(PLAIN | {"required": ["data"]}, "sha256:" + "1" * 64))


@pytest.mark.parametrize("conversation", ["short", "long" * 1000], ids=["short", "long"])
def test_the_side_of_a_canary_does_not_depend_on_where_the_request_was_parsed(conversation):
    here, there = (submitted(context={"conversation_id": conversation}) for _ in range(2))
    there.request = read_head(there.parse, there.parse.content)
    sticky_keys = []
    canary = SimpleNamespace(id="canary", takes=lambda _, key: sticky_keys.append(key))
    permit = replace(permit_for(PLAIN), canary=canary, canary_permit=permit_for(PLAIN))
    dispatcher = Dispatcher(None, None, None, SimpleNamespace(fingerprint=lambda _, value: value), None, None, None)
    first, second = (dispatcher._choose_side(permit, Caller("shop", "bot", "bot"), one, True) for one in (here, there))
    assert first == second
    assert sticky_keys[0] == sticky_keys[1]


def test_values_are_counted_outside_strings_only():
    assert cost.values_in(json.dumps({"text": '[1, 2], \\"' * 500}).encode()) < 300
    assert cost.values_in(json.dumps({"text": "\\", "rows": [{}] * 5000}).encode()) >= 5000
    assert cost.values_in(json.dumps([""] * 50_000).encode()) >= 40_000


def test_a_schema_whose_cost_cannot_be_told_is_never_light():
    assert cost.weight_of({"items": {"$ref": "#"}}) == cost.weight_of({"pattern": "(a{500}){500}"}) == math.inf


def test_defaults_that_multiply_the_arguments_are_refused_before_they_are_built():
    row = {"properties": {f"field_{n}": {"default": "x" * 1000} for n in range(20)}}
    arguments = Arguments({"properties": {"rows": {"items": row}}}, "skill")
    visited = []

    class Row(dict):
        def items(self):
            visited.append(1)
            return super().items()

    with pytest.raises(SkillcellError, match="once their schema's defaults are filled in"):
        arguments.check({"rows": [Row()] * 5000})
    assert len(visited) < 500


def test_a_helper_past_its_time_or_memory_is_replaced_and_the_call_is_told_why(monkeypatch):
    monkeypatch.setenv("SKILLCELL_ROOT_KEY", "secret")

    async def run():
        helpers = HelperProcesses(cpu_s=0.2)
        async with helpers.running():
            with pytest.raises(SkillcellError, match="rule check-time"):
                await helpers.run("shop", "bot", sum, range(10**12))
            with pytest.raises(SkillcellError, match="rule check-memory"):
                await helpers.run("shop", "bot", bytes, 2 * limits.HELPER_BYTES)
            assert await helpers.run("shop", "bot", os.getenv, "SKILLCELL_ROOT_KEY") is None
            assert await helpers.run("shop", "bot", os.nice, 0) > os.nice(0)

    asyncio.run(run())


def test_a_busy_helper_ends_with_its_dispatcher():
    code = """
import asyncio, os, time
from skillcell.dispatcher.work.processes import HelperProcesses
async def main():
    helpers = HelperProcesses()
    print(await helpers.run("shop", "bot", os.getpid), flush=True)
    await helpers.run("shop", "bot", exec, "import time; print('busy', flush=True); time.sleep(100)")
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as dispatcher:
        status = Path(f"/proc/{int(dispatcher.stdout.readline())}/status")
        assert dispatcher.stdout.readline() == b"busy\n"
        dispatcher.send_signal(signal.SIGKILL)

    def ended():
        try:
            return "zombie" in status.read_text()
        except OSError:
            return True

    until(ended)


def test_slow_work_is_done_once_and_outside_the_lock_of_the_decision():
    lock, held = threading.Lock(), []

    def refuse():
        held.append(lock.locked())
        raise SkillcellError("conflict", "No.")

    def attempt():
        with lock:
            slow_work.result_of("first", lambda: held.append(lock.locked()))
            with pytest.raises(SkillcellError):
                slow_work.result_of("second", refuse)
            return "decided"

    assert slow_work.settle(attempt, None) == "decided"
    assert held == [False, False]
