"""Checks a call's arguments before it is queued."""

import itertools
from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json, to_json

from skillcell import limits
from skillcell.contract.errors import SkillcellError, path_text, quote
from skillcell.contract.manifest import Schema
from skillcell.core.schema import defaults, repairs, tree, wording
from skillcell.core.schema.checker import SchemaChecker
from skillcell.core.schema.compiled import compile_schema
from skillcell.core.schema.problems import Problem, local_problems, names_only

# An object that was sent as a string can hold further strings that need repair, so repairs take several rounds.
_REPAIR_ROUNDS = 4
_REPORTED_REPAIRS = 20


class Arguments(SchemaChecker):
    """Turns the arguments that a caller sent into those that the skill gets, or refuses them.

    `clean` is the fast path, `completed` also copes with defaults that clash, and `check` also repairs.
    """

    def __init__(self, schema: Schema, skill: str, fill: bool = True) -> None:
        """`fill` is off for a pydantic model, which fills in its own defaults and tracks which fields were given."""
        super().__init__(schema, f"{skill}'s arguments")
        self._skill = skill
        # A second schema that the arguments must fit, in addition to the author's.
        self.top_level = self._implied_schema()
        self._top = compile_schema(self.top_level, f"{skill}'s arguments")
        self._filler = defaults.DefaultFiller(self, self.tree.at(()), {}) if fill else None
        text = to_json(schema)
        self._has_defaults, self._has_integers = b'"default":' in text, b'"integer"' in text

    def _implied_schema(self) -> Schema:
        """Arguments must be an object. Unknown names are refused, unless the author's schema has a rule for them."""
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
        if not self._filler:
            return
        for path, default in defaults.broken(self):
            wanted = wording.describe(self.tree.at(path))
            message = f"The default {quote(default)} of {path_text(path) or 'args'} breaks its own schema ({wanted})."
            raise SkillcellError("invalid_skill", message, "Correct the default, or remove it.")

    def clean(self, args: Any) -> dict[str, Any] | None:
        """The arguments that the skill gets, if they need no repair and no default clashes with them."""
        # Filling also turns 3.0 into 3. With no default and no such number, the walk can be skipped.
        if self._filler and (self._has_defaults or (self._has_integers and _may_hold_whole_float(args))):
            args = self._filler.fill(args)
        return args if self.accepts(args) else None

    def completed(self, args: Any) -> dict[str, Any] | None:
        """The arguments that the skill gets, if they need no repair."""
        if (cleaned := self.clean(args)) is not None:
            return cleaned
        if not self._filler or not self.accepts(args):
            return None
        filled: dict[str, Any] = defaults.fill_what_fits(self._filler, args, self.accepts)
        return filled

    def check(self, args: Any) -> tuple[dict[str, Any], list[str]]:
        """Returns the arguments that the skill gets, and a warning for each repair."""
        if (cleaned := self.clean(args)) is not None:
            return cleaned, []
        # Repairs change a copy in place. It is kept in a list so that they can also replace it as a whole.
        holder = [from_json(to_json(args))]
        notes: list[str] = []
        rounds = 0
        while (cleaned := self.completed(holder[0])) is None:
            rounds += 1
            repairs_before = len(notes)
            self._repair(holder, notes)
            if len(notes) == repairs_before or rounds > _REPAIR_ROUNDS:
                raise self._refusal(self._filler.fill(holder[0]) if self._filler else holder[0])
        warnings = notes[:_REPORTED_REPAIRS]
        if len(notes) > _REPORTED_REPAIRS:
            warnings.append(f"{len(notes) - _REPORTED_REPAIRS} more arguments were repaired.")
        return cleaned, warnings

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
                shown = self.show(path, problem.value) if len(notes) < _REPORTED_REPAIRS else ""
                notes.append(f"{name} was the text {shown}, and was read as {wording.type_of(value)}.")

    def _refusal(self, args: Any) -> SkillcellError:
        issues, example = self.issues(args), self.example()
        problems = "; ".join(map(str, issues[:5]))
        if not problems.endswith("?"):
            problems += "."
        places = dict.fromkeys(issue.path or "args" for issue in issues[:10])
        hint = f"Correct {', '.join(places)} and call again."
        if self.accepts(example):
            hint += f" Valid arguments look like {quote(example)}."
        message = f"The arguments do not fit {self._skill}. {problems}"
        return SkillcellError("invalid_args", message, hint, issues=issues)


def _may_hold_whole_float(args: Any) -> bool:
    # A long text is the usual large argument, and need not be written out to tell.
    values = [value for value in args.values() if not isinstance(value, str)] if isinstance(args, dict) else args
    return b".0" in to_json(values)
