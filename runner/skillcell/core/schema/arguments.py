"""Checks a call's arguments before it is queued."""

import itertools
from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json, to_json

from skillcell import limits
from skillcell.contract.errors import SkillcellError, path_text, quote
from skillcell.contract.manifest import Schema
from skillcell.core.schema import defaults, repairs, tree, wording
from skillcell.core.schema.checker import Checker
from skillcell.core.schema.compiled import compile_schema
from skillcell.core.schema.problems import Problem, local_problems, names_only

# JSON in a string can hold more of the same.
_ROUNDS = 4
_REPORTED = 20


class Arguments(Checker):
    def __init__(self, schema: Schema, skill: str, fill: bool = True) -> None:
        """`fill` is off for a pydantic model, which knows its own defaults and which names it was given."""
        super().__init__(schema, f"{skill}'s arguments")
        self._skill = skill
        self.closure = self._top_level()
        self._top = compile_schema(self.closure, f"{skill}'s arguments")
        self._filler = defaults.Filler(self, self.tree.at(()), {}) if fill else None
        self._has_defaults = b'"default":' in to_json(schema)

    def _top_level(self) -> Schema:
        """Arguments are an object, with no unknown names unless the schema speaks of those."""
        always, sometimes = self.tree.at(()), self.tree.at((), maybe=True)
        if any("additionalProperties" in part or "unevaluatedProperties" in part for part in always):
            return {"type": "object"}
        return {"type": "object", **names_only([*sometimes, {"properties": tree.required(sometimes)}])}

    def accepts(self, value: Any) -> bool:
        return self._top.is_valid(value) and super().accepts(value)

    def problems(self, value: Any) -> Iterable[Problem]:
        inside = super().problems(value) if isinstance(value, dict) else ()
        return itertools.chain(local_problems(self._top, value, ()), inside)

    def check_defaults(self) -> None:
        for path, default in defaults.broken(self) if self._filler else ():
            wanted = wording.describe(self.tree.at(path))
            message = f"The default {quote(default)} of {path_text(path) or 'args'} breaks its own schema ({wanted})."
            raise SkillcellError("invalid_skill", message, "Correct the default, or remove it.")

    def clean(self, args: Any) -> dict[str, Any] | None:
        """The arguments that the skill gets, if they need no repair and no default clashes with them."""
        if self._filler and (self._has_defaults or b".0" in to_json(args)):
            args = self._filler.fill(args)
        return args if self.accepts(args) else None

    def completed(self, args: Any) -> dict[str, Any] | None:
        """The arguments that the skill gets, if they need no repair."""
        if (cleaned := self.clean(args)) is not None or not (self._filler and self.accepts(args)):
            return cleaned
        filled: dict[str, Any] = defaults.fill_what_fits(self._filler, args, self.accepts)
        return filled

    def check(self, args: Any) -> tuple[dict[str, Any], list[str]]:
        """Returns the arguments that the skill gets, and a warning for each repair."""
        holder, notes = [from_json(to_json(args))], list[str]()
        rounds = 0
        while (cleaned := self.completed(holder[0])) is None:
            before, rounds = len(notes), rounds + 1
            self._repair(holder, notes)
            if len(notes) == before or rounds > _ROUNDS:
                raise self._refusal(self._filler.fill(holder[0]) if self._filler else holder[0])
        more = [f"{len(notes) - _REPORTED} more arguments were repaired."] * (len(notes) > _REPORTED)
        return cleaned, notes[:_REPORTED] + more

    def _repair(self, holder: list[Any], notes: list[str]) -> None:
        found = {one.path: one for one in itertools.islice(self.problems(holder[0]), limits.REPAIRS)}
        for path, problem in found.items():
            value = repairs.repaired(self.tree, problem)
            if value is repairs.KEEP:
                continue
            *above, last = 0, *path
            parent: Any = holder
            for step in above:
                parent = parent[step]
            name = path_text(path) or "args"
            if value is repairs.DROP:
                del parent[last]
                notes.append(f"{name} was null, so it was left out.")
            else:
                parent[last] = value
                shown = self.show(path, problem.value) if len(notes) < _REPORTED else ""
                notes.append(f"{name} was the text {shown}, and was read as {wording.type_of(value)}.")

    def _refusal(self, args: Any) -> SkillcellError:
        issues, example = self.issues(args), self.example()
        problems = "; ".join(map(str, issues[:5]))
        return SkillcellError(
            "invalid_args",
            f"The arguments do not fit {self._skill}. {problems}{'' if problems.endswith('?') else '.'}",
            f"Correct {', '.join(dict.fromkeys(issue.path or 'args' for issue in issues[:10]))} and call again."
            + (f" Valid arguments look like {quote(example)}." if self.accepts(example) else ""),
            issues=issues,
        )
