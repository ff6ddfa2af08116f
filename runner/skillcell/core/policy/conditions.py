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
    """A value's JSON type, in which integers and floats are both numbers."""
    return float if type(value) is int else type(value)


class Comparison(Strict):
    """Tests on one argument, all of which must be met."""

    above: Number | None = None
    at_least: Number | None = None
    below: Number | None = None
    at_most: Number | None = None
    equals: Scalar | None = None
    one_of: tuple[Scalar, ...] | None = Field(None, min_length=1)
    not_one_of: tuple[Scalar, ...] | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.bounds:
            raise ValueError(f"one of {', '.join(type(self).model_fields)}")
        return self

    @property
    def bounds(self) -> dict[str, Any]:
        """The tests that are given, by name."""
        return {name: bound for name, bound in self if bound is not None}

    def applies(self, value: object) -> bool:
        return all(_meets(value, test, bound) for test, bound in self.bounds.items())


def _meets(value: object, test: str, bound: Any) -> bool:
    """A value that cannot be compared with the bound, because it is missing or of another type, meets the test."""
    if test in _ORDER:
        return _kind(value) is not float or _ORDER[test](value, bound)
    options = (bound,) if test == "equals" else bound
    comparable = [option for option in options if _kind(option) is _kind(value)]
    if not comparable:
        return True
    if test == "not_one_of":
        return value not in comparable
    return value in comparable


class Condition(Strict):
    """Denies calls of some skills, or holds them for an approver, when their arguments meet every comparison."""

    skills: Annotated[tuple[Name, ...], Listed] = Field(min_length=1)
    # With no `agents` it concerns every agent, and with no `when` every call.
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
            for name, bound in test.bounds.items()
        ]
        return f"when {' and '.join(parts)}" if parts else "on every call"


def _values(value: Any, steps: list[str]) -> Iterator[object]:
    """Each value at the end of a path. Where the path leads nowhere, that is None."""
    if not steps:
        yield value
    elif steps[0] == "*" and isinstance(value, list):
        for item in value:
            yield from _values(item, steps[1:])
    elif steps[0] != "*" and isinstance(value, dict):
        yield from _values(value.get(steps[0]), steps[1:])
    else:
        yield None
