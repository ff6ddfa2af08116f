"""Checks a call's arguments before it is queued."""

from typing import Any

from skillcell.contract.errors import SkillcellError, quote
from skillcell.contract.manifest import Schema
from skillcell.schema import tree, wording
from skillcell.schema.checker import Checker, compile_schema


class Arguments:
    def __init__(self, schema: Schema, skill: str) -> None:
        self._skill = skill
        self._checker = Checker(schema, f"{skill}'s arguments")
        self._checker.validators.append(compile_schema(self._top_level(), f"{skill}'s arguments"))

    def _top_level(self) -> Schema:
        """Arguments are an object, with no unknown names unless the schema speaks of those."""
        always, sometimes = self._checker.tree.at(()), self._checker.tree.at((), maybe=True)
        if any("additionalProperties" in part or "unevaluatedProperties" in part for part in always):
            return {"type": "object"}
        return {
            "type": "object",
            "properties": dict.fromkeys(tree.names(sometimes) + tree.required(sometimes), True),
            "patternProperties": {key: True for part in sometimes for key in part.get("patternProperties", ())},
            "additionalProperties": False,
        }

    def check(self, args: Any) -> tuple[Any, list[str]]:
        """Returns the arguments that the skill gets, and warnings."""
        if self._checker.accepts(args):
            return args, []
        issues = self._checker.issues(args)
        example = wording.example(self._checker.tree, self._checker.tree.at(()))
        raise SkillcellError(
            "invalid_args",
            f"The arguments do not fit {self._skill}. {'; '.join(map(str, issues[:5]))}".rstrip("?") + ".",
            f"Correct {', '.join(dict.fromkeys(issue.path or 'args' for issue in issues[:10]))} and call again."
            + (f" Valid arguments look like {quote(example)}." if self._checker.accepts(example) else ""),
            issues=issues,
        )
