"""Scores what a model chooses for requests whose right skills are known. No skill runs."""

from collections.abc import Collection, Iterable
from typing import Any

from skillcell.ask import choosing
from skillcell.ask.model import Model
from skillcell.contract.listing import SkillInfo

# A request, the skills that are right for it, and those that the model is shown.
Trial = tuple[str, Collection[str], list[SkillInfo]]


def score(model: Model, trials: Iterable[Trial]) -> dict[str, Any]:
    """A choice is right if it uses only expected skills, and uses some unless none is expected."""
    wrong: list[dict[str, Any]] = []
    count = 0
    for request, expected, shown in trials:
        count += 1
        try:
            choice = choosing.read(model.complete(choosing.prompt(request, shown)))
        except ValueError:
            action, skills = "unreadable", []
        else:
            action, skills = choice.action, choice.skills
            if set(skills) <= set(expected) and bool(skills) == bool(expected):
                continue
        recalled = not expected or any(skill.name in expected for skill in shown)
        wrong.append({"query": request, "expected": list(expected), "action": action, "got": skills, "shown": recalled})
    return {"model": model.name, "queries": count, "right": round(1 - len(wrong) / count, 4), "wrong": wrong}
