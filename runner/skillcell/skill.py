"""What a skill's code may import.

The worker supplies this file to every cell, so it uses the standard library only.
"""

from types import GenericAlias

TYPE_CHECKING = False
if TYPE_CHECKING:
    # Each call forks the process that imported this file, and having `typing` loaded would make that slower.
    from collections.abc import Iterable
    from typing import Any, Literal

__all__ = ["Context", "Result", "SkillError"]


class Result:
    """A skill's data, with a summary that a model can repeat and the steps that it may take next."""

    def __init__(self, data: "Any" = None, summary: str = "", next_steps: "Iterable[str]" = ()) -> None:
        self.data = data
        self.summary = summary
        self.next_steps = [next_steps] if isinstance(next_steps, str) else list(next_steps)

    def __class_getitem__(cls, data_type: object) -> object:
        """`Result[Model]` as a return annotation gives the schema of the data."""
        return GenericAlias(cls, (data_type,))

    def __repr__(self) -> str:
        return f"Result({self.data!r}, summary={self.summary!r}, next_steps={self.next_steps!r})"


class SkillError(Exception):
    """A failure that the skill understands.

    `kind` tells the caller what to do: change the call, try again, or give up.
    `no_effect` promises that nothing was changed, so that a retry is safe.
    """

    def __init__(
        self,
        message: str,
        *,
        kind: "Literal['correctable', 'retryable', 'fatal']" = "correctable",
        hint: str = "",
        no_effect: bool = False,
    ) -> None:
        if kind not in ("correctable", "retryable", "fatal"):
            raise ValueError(f"kind must be 'correctable', 'retryable' or 'fatal', not {kind!r}")
        super().__init__(message)
        self.kind = kind
        self.hint = hint
        self.no_effect = no_effect


class Context(dict[str, "Any"]):
    """The second parameter of `run(args, ctx)`: the caller's `context` as a dict, and who calls as attributes."""

    call_id = ""
    tenant = ""
    agent = ""
