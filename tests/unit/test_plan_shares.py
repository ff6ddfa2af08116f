"""What running plans may hold, and how they hold it."""

import asyncio
import json
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import Envelope
from skillcell.core.queue import envelope_json
from skillcell.core.schema import references
from skillcell.dispatcher.plans.filling import Referable
from skillcell.dispatcher.plans.shares import Allowance, Owner, PlanShares
from skillcell.dispatcher.plans.step_results import StepResults
from skillcell.dispatcher.plans.steps import StepCall, StepState

BOT, CLERK, THIRD, STRANGER = (
    Owner("shop", "bot"),
    Owner("shop", "clerk"),
    Owner("shop", "third"),
    Owner("other", "bot"),
)
TEXT = st.sampled_from(["data", "next_steps", ',"data":', ',"next_steps":[', "a,", "\\"])
DATA = st.recursive(st.none() | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8)


@given(DATA, TEXT)
def test_data_is_taken_out_of_an_envelope_and_put_back_whatever_it_looks_like(data, text):
    bare = Envelope(call_id="c", status="success", result_summary=text, next_steps=[text], warnings=[text])
    body = to_json(bare.model_copy(update={"data": data}))
    assert envelope_json.without_data(body) == bare
    assert envelope_json.with_data(to_json(bare), [envelope_json.data_of(body)]) == body
    assert json.loads(b"".join(envelope_json.object_of({text: body, "b": b"1"}))) == {text: json.loads(body), "b": 1}


def test_an_agent_gets_half_of_its_tenants_allowance():
    allowance = Allowance(4)
    asked = [BOT, BOT, BOT, CLERK, CLERK, THIRD, STRANGER]
    assert [allowance.take(owner, 1) for owner in asked] == [True, True, False, True, True, False, True]
    allowance.give_back(BOT, 1)
    assert allowance.take(THIRD, 1)


def test_a_result_that_the_cache_has_no_room_for_is_read_from_its_call(monkeypatch):
    monkeypatch.setattr(limits, "TENANT_CACHED_RESULT_BYTES", 20)

    async def find(*_):
        return SimpleNamespace(envelope=b"from its call")

    def read(call_id):
        call = StepCall(call_id=call_id, skill="s", version=None)
        return asyncio.run(results.read(BOT, call, StepState("success", 6, None)))

    results = StepResults(SimpleNamespace(find=find))
    for call_id in "ab":
        results.keep(BOT, call_id, b"cached")
    assert [read("a"), read("b")] == [b"cached", b"from its call"]
    results.forget(BOT, "ab")
    results.keep(BOT, "b", b"cached")
    assert [read("a"), read("b")] == [b"from its call", b"cached"]


def test_an_agent_has_one_large_turn_and_a_few_small_ones_and_holds_up_nobody():
    async def who_gets_in(size):
        shares, inside = PlanShares(threads=None), []

        async def stay(owner):
            async with shares.turn(owner, size):
                inside.append(owner)
                await asyncio.Event().wait()

        tasks = [asyncio.create_task(stay(owner)) for owner in [BOT] * 50 + [CLERK, STRANGER]]
        for _ in range(3):
            await asyncio.sleep(0)
        assert not any(task.done() for task in tasks)
        return list(inside)

    assert asyncio.run(who_gets_in(limits.MB)) == [BOT, CLERK, STRANGER]
    assert asyncio.run(who_gets_in(0)) == [BOT] * 4 + [CLERK, STRANGER]


def test_each_result_is_parsed_once_for_a_step_however_its_references_alternate():
    class Counted(dict):
        reads = 0

        def __getitem__(self, name):
            self.reads += 1
            return super().__getitem__(name)

    values = Counted(a=b"[1, 2]", b=b"[3, 4]")
    known = Referable(frozenset(values), values, {})
    assert references.substitute(["{{a.0}}", "{{b.0}}", "{{a.1}}", "{{b.1}}"], known) == [1, 3, 2, 4]
    assert values.reads == 2
