"""Conditions on a call's arguments. They only ever restrict, so one that cannot be decided applies."""

import operator
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, StrictFloat, StrictInt, StrictStr, StringConstraints, model_validator

from skillcell.contract.errors import quote
from skillcell.contract.names import Listed, Name
from skillcell.contract.strict import Strict

Number = StrictInt | StrictFloat
Scalar = StrictBool | StrictInt | StrictFloat | StrictStr
# Names joined by dots. `*` stands for each item of a list.
ArgumentPath = Annotated[str, StringConstraints(pattern=r"^[^.]+(\.[^.]+)*$", max_length=256)]

_ORDER: dict[str, Callable[[Any, Any], bool]] = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}


def _kind(value: object) -> type:
    return float if type(value) is int else type(value)


class Comparison(Strict):
    above: Number | None = None
    at_least: Number | None = None
    below: Number | None = None
    at_most: Number | None = None
    equals: Scalar | None = None
    one_of: tuple[Scalar, ...] | None = Field(None, min_length=1)
    not_one_of: tuple[Scalar, ...] | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.stated:
            raise ValueError(f"one of {', '.join(type(self).model_fields)}")
        return self

    @property
    def stated(self) -> dict[str, Any]:
        return {name: bound for name, bound in self if bound is not None}

    def applies(self, value: object) -> bool:
        for name, bound in self.stated.items():
            if name in _ORDER:
                holds = _kind(value) is not float or _ORDER[name](value, bound)
            else:
                alike = [one for one in ((bound,) if name == "equals" else bound) if _kind(one) is _kind(value)]
                holds = not alike or (value in alike) != (name == "not_one_of")
            if not holds:
                return False
        return True


class Condition(Strict):
    skills: Annotated[tuple[Name, ...], Listed] = Field(min_length=1)
    # Absent: every agent, and every call.
    agents: Annotated[tuple[Name, ...], Listed] = ()
    when: dict[ArgumentPath, Comparison] = Field(default_factory=dict)
    then: Literal["deny", "require_approval"]
    approval_expires_in_s: int = Field(86400, ge=1, le=30 * 86400)

    def concerns(self, agent: str, skill: str) -> bool:
        return skill in self.skills and (not self.agents or agent in self.agents)

    def applies(self, args: object) -> bool:
        return all(any(map(test.applies, _values(args, path.split(".")))) for path, test in self.when.items())

    def __str__(self) -> str:
        parts = [
            f"{path} is {name.replace('_', ' ').replace('equals', 'equal to')} {quote(bound)}"
            for path, test in self.when.items()
            for name, bound in test.stated.items()
        ]
        return f"when {' and '.join(parts)}" if parts else "on every call"


def _values(value: Any, steps: list[str]) -> Iterator[object]:
    if not steps:
        yield value
    elif steps[0] == "*" and isinstance(value, list):
        for item in value:
            yield from _values(item, steps[1:])
    else:
        yield from _values(value.get(steps[0]) if isinstance(value, dict) and steps[0] != "*" else None, steps[1:])
