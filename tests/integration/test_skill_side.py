import pytest

from skillcell.contract import SkillcellError

MANY = """
import datetime, decimal
from skillcell.skill import Result, SkillError

async def run(args, ctx):
    if args["do"] == "refuse":
        raise SkillError("No such city.", hint="Try Oslo.", no_effect=True)
    if args["do"] == "crash":
        return 1 / 0
    if args["do"] == "drift":
        return {"value": 5}
    if args["do"] == "object":
        return {"value": object()}
    value = [ctx["user"], ctx.agent, ctx.call_id, datetime.date(2025, 1, 2), decimal.Decimal("1.10"), args["n"]]
    return Result({"value": value}, summary="Done.", next_steps=["Next."])
"""
TYPED = """
from __future__ import annotations
from pydantic import BaseModel, field_validator

class Order(BaseModel):
    count: int
    note: str | None = None

    @field_validator("count")
    @classmethod
    def even(cls, value):
        if value % 2:
            raise ValueError("must be even")
        return value

class Halves(BaseModel):
    half: int
    given: list[str]

def run(args: Order) -> Halves:
    return Halves(half=args.count // 2, given=sorted(args.model_fields_set))
"""


def test_results_and_failures_of_a_function(tenant):
    tenant.publish("many", MANY, returns={"value": "array"})
    done = tenant.call("many", {"do": "work", "n": 2**70}, context={"user": "é"})
    assert done.data == {"value": ["é", "bot", done.call_id, "2025-01-02", "1.10", 2**70]}
    assert (done.result_summary, done.next_steps) == ("Done.", ["Next."])

    refused = tenant.call("many", {"do": "refuse"})
    assert (refused.error.kind, refused.result_summary, refused.error.hint) == (
        "correctable",
        "No such city.",
        "Try Oslo.",
    )
    crashed = tenant.call("many", {"do": "crash"}).error
    assert (crashed.code, crashed.kind) == ("skill_failed", "fatal")
    assert "ZeroDivisionError: division by zero (run.py line 9)" in crashed.message
    drifted = tenant.call("many", {"do": "drift"})
    assert (drifted.error.code, drifted.error.issues[0].path, drifted.data) == ("invalid_result", "value", None)
    assert tenant.call("many", {"do": "object"}).error.code == "invalid_result"


def test_pydantic_models_give_the_schemas_and_their_own_checks(tenant):
    tenant.release("typed", TYPED, parameters=None)
    (listed,) = tenant.client().search().skills
    assert (listed.parameters["required"], listed.returns["required"]) == (["count"], ["half", "given"])
    assert tenant.data("typed", {"count": 4}) == {"half": 2, "given": ["count"]}
    assert tenant.call("typed", {"count": "many"}).attempts == 0
    odd = tenant.call("typed", {"count": 3}).error
    assert (odd.code, odd.issues[0].path) == ("invalid_args", "count")
    assert "must be even" in odd.message

    with pytest.raises(SkillcellError, match="at import raised ModuleNotFoundError"):
        tenant.release("typed", TYPED + "\n__import__('absent')\n", parameters=None, version="1.0.1")
    assert tenant.call("typed", version="1.0.1").error.code == "not_found"
