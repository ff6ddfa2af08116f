"""A refusal must cost no more than reading the request, since every tenant's calls share the loop that makes it."""

import pytest
from pydantic import ValidationError

from skillcell.contract import CallRequest, SkillcellError
from skillcell.contract.plans import ModelChoice, PlanRequest
from skillcell.core import documents
from skillcell.core.policy.model import Policy

WRONG = [0] * 10_000
STEP = {"id": "a", "skill": "s"}


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        (CallRequest, {"skill": "s", "files": WRONG}),
        (PlanRequest, {"steps": WRONG}),
        (PlanRequest, {"steps": [STEP | {"after": WRONG, "files": WRONG}] * 100}),
        (PlanRequest, {"steps": [STEP], "given": dict.fromkeys(map(str, range(10_000)), 0)}),
        (ModelChoice, {"trace_id": "0" * 32, "model": "m", "attempt": 0, "action": "plan", "skills": WRONG}),
        (Policy, {"tenant": "t", "agents": {"a": {"domains": WRONG}}, "domains": {"d": {"grants": WRONG}}}),
    ],
)
def test_a_list_of_wrong_items_is_refused_at_its_first(model, fields):
    with pytest.raises(ValidationError) as refusal:
        model.model_validate(fields)
    assert refusal.value.error_count() < 10


def test_a_plan_whose_first_step_is_wrong_is_not_called_empty():
    with pytest.raises(SkillcellError) as refusal:
        documents.validate(PlanRequest, {"steps": [{"id": "a"}, STEP]}, "The request", "invalid_request")
    assert [issue.path for issue in refusal.value.error.issues] == ["steps[0].skill"]
