"""The scheduling of a plan's steps, with calls that end when the test says."""

import asyncio

import pytest
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import Envelope
from skillcell.contract.plans import Step
from skillcell.core.queue.job import PlanJob
from skillcell.dispatcher.calls.results import Reply
from skillcell.dispatcher.identity import Credentials
from skillcell.dispatcher.plans.program import PinnedStep, Program
from skillcell.dispatcher.plans.running import PlanRun, StepServices
from skillcell.dispatcher.plans.shares import PlanShares
from skillcell.dispatcher.plans.step_results import StepResults
from skillcell.dispatcher.plans.steps import StepState
from skillcell.dispatcher.work.threads import FairThreads


class Calls:
    """Stands in for the dispatcher and for the results. Each call has 1,000 characters of data."""

    def __init__(self):
        self.sent, self.may_end = [], asyncio.Event()
        self.services = StepServices(self, self, StepResults(self), PlanShares(FairThreads()))

    async def call(self, _credentials, _request, call_id, _plan):
        self.sent.append(call_id)
        return Reply(to_json(Envelope(call_id=call_id, status="queued", result_summary="")), 202)

    async def fetch(self, _tenant, _agent, call_id, _wait_s):
        await self.may_end.wait()
        return Reply(to_json(Envelope(call_id=call_id, status="success", result_summary="", data="x" * 1000)), 200)

    async def find(self, _tenant, _agent, _call_id):
        return None

    async def logged_types(self, _tenant, _call_id):
        return set()

    def plan(self, steps, max_parallel=5, agent="bot", resumed=False):
        times = dict.fromkeys(("trust", "accepted_ms", "deadline_ms", "hot_s"), 0)
        job = PlanJob(call_id="plan", tenant="shop", agent=agent, actor=agent, **times)
        program = Program(
            steps=steps, context={}, given={}, max_parallel=max_parallel, credentials=Credentials(None, "")
        )
        return PlanRun(self.services, job, to_json(program), resumed)


def step(name, needs=(), **args):
    return PinnedStep(step=Step(id=name, skill="s", args=args), needs=list(needs), providers={}, call_id=name)


async def ended(calls, run, needed=None):
    calls.may_end.set()
    await run.run_steps()
    return {name: Envelope.model_validate_json(body) for name, body in (await run.envelopes(needed)).items()}


@pytest.mark.parametrize(("overrun", "kept"), [(100_000, 4), (1000, 2)])
def test_no_step_starts_once_the_results_are_full_and_those_running_are_kept(monkeypatch, overrun, kept):
    monkeypatch.setattr(limits, "PLAN_RESULT_BYTES", 2000)
    monkeypatch.setattr(limits, "PLAN_OVERRUN_BYTES", overrun)

    async def scenario():
        calls = Calls()
        run = calls.plan([step(f"s{number}") for number in range(10)], max_parallel=4)
        asyncio.get_running_loop().call_later(0.01, calls.may_end.set)
        await run.run_steps()
        return calls.sent, [Envelope.model_validate_json(body) for body in (await run.envelopes()).values()]

    sent, steps = asyncio.run(scenario())
    assert sent == ["s0", "s1", "s2", "s3"]
    codes = [one.error and one.error.code for one in steps]
    assert codes == [None] * kept + ["too_large"] * (4 - kept) + ["skipped"] * 6
    assert "because the plan's results had reached" in steps[-1].error.message


def test_an_agents_plans_share_their_parallel_steps_and_each_has_one(monkeypatch):
    monkeypatch.setattr(limits, "TENANT_PARALLEL_STEPS", 20)

    async def scenario():
        calls = Calls()
        runs = [
            calls.plan([step(f"{name}{number}") for number in range(100)], max_parallel=64, agent=agent)
            for name, agent in (("a", "bot"), ("b", "bot"), ("c", "clerk"))
        ]
        running = asyncio.gather(*(run.run_steps() for run in runs))
        for _ in range(200):
            await asyncio.sleep(0)
        at_once = [sum(call_id.startswith(name) for call_id in calls.sent) for name in "abc"]
        tasks = len(asyncio.all_tasks())
        calls.may_end.set()
        await running
        return at_once, tasks, len(calls.sent)

    assert asyncio.run(scenario()) == ([11, 1, 11], 23 + 3 + 1, 300)


def test_a_resumed_plan_says_which_result_was_lost_and_starts_no_step_that_reads_it():
    async def scenario(needed):
        calls = Calls()
        steps = [step("gone"), step("reads", ["gone"], x="{{gone.data}}"), step("follows", ["gone"])]
        run = calls.plan(steps, resumed=True)
        run.restore({"gone": StepState("success", 1000, None)})
        return await ended(calls, run, needed), calls.sent

    steps, sent = asyncio.run(scenario(None))
    assert sent == ["follows"]
    assert [one.error and one.error.code for one in steps.values()] == ["outcome_unknown", "skipped", None]
    assert "It succeeded, but its result expired or was erased" in steps["gone"].error.message
    assert "result of step gone has expired" in steps["reads"].error.message
    unneeded = asyncio.run(scenario({"follows"}))[0]["gone"]
    assert (unneeded.status, "expired or was erased" in unneeded.warnings[0]) == ("success", True)
