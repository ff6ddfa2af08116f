"""Says what is wrong with a value, in words that a model can act on."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract.errors import Issue, did_you_mean, path_text, quote, shorten
from skillcell.contract.manifest import Schema
from skillcell.core.schema import tree, wording
from skillcell.core.schema.compiled import Compiled
from skillcell.core.schema.problems import Problem, ProblemFinder
from skillcell.core.schema.tree import Path, Tree


class SchemaChecker:
    """Validates values against one schema, and explains a refusal without showing a sensitive value."""

    def __init__(self, schema: Schema, what: str) -> None:
        self.compiled, self.tree = Compiled(schema, what), Tree(schema)
        self._finder = ProblemFinder(self.compiled, self.tree)
        self.has_secrets = b'"writeOnly":true' in to_json(schema)

    def accepts(self, value: Any) -> bool:
        return self.compiled.accepts(value)

    def problems(self, value: Any) -> Iterable[Problem]:
        return self._finder.problems(self.tree.root, value)

    def issues(self, value: Any) -> list[Issue]:
        found = (issue for problem in self.problems(value) for issue in self._explain(problem))
        return list({str(issue): issue for issue in itertools.islice(found, limits.ISSUES)}.values())

    def example(self, path: Path = ()) -> Any:
        return wording.example(self.tree, self.tree.at(path))

    def _explain(self, problem: Problem) -> Iterator[Issue]:
        path, facts = problem.path, problem.facts
        if problem.keyword == "required":
            place = [*path, str(facts["property"])]
            yield self._issue(place, wording.describe(self.tree.at(place)) + " (required)", "nothing")
        elif problem.keyword == "additionalProperties":
            known = tree.names(self.tree.at(path, maybe=True))
            listed = shorten("one of the names " + ", ".join(known), 400) if known else "no such name"
            for name in facts["unexpected"]:
                received = f"an unknown name. {did_you_mean(name, known)}".strip(". ")
                example = quote(self.example(path))
                yield Issue(path=path_text([*path, name]), expected=listed, received=received, example=example)
        else:
            expected = wording.expectation(problem.keyword, facts, self.tree.at(path))
            received = self.show(path, problem.value)
            if problem.keyword == "enum" and isinstance(problem.value, str) and received.startswith('"'):
                names = (option for option in facts["options"] if isinstance(option, str))
                received = f"{received}. {did_you_mean(problem.value, names)}".removesuffix(". ")
            yield self._issue(path, expected, received)

    def _issue(self, path: Path, expected: str, received: str) -> Issue:
        return Issue(path=path_text(path), expected=expected, received=received, example=quote(self.example(path)))

    def redacted(self, value: Any, path: Path = ()) -> Any:
        """A copy that people and the audit log may see, with "(hidden)" in place of what is or may be sensitive."""
        if not self.has_secrets:
            return value
        parts = self.tree.at(path, maybe=True)
        # If no part is known to apply here, a mark cannot be ruled out.
        undescribed = bool(path) and not parts
        # A plan holds arguments that are not yet repaired, so a string may be the JSON of an object with marks in it.
        may_be_json = isinstance(value, str) and (not path or _takes_container(parts))
        if self.tree.sensitive(parts) or undescribed or may_be_json:
            return "(hidden)"
        if isinstance(value, dict):
            return {name: self.redacted(item, [*path, name]) for name, item in value.items()}
        if isinstance(value, list):
            return [self.redacted(item, [*path, index]) for index, item in enumerate(value)]
        return value

    def show(self, path: Path, value: Any) -> str:
        """A value for a message, unless it is or may hold a sensitive one."""
        if self.has_secrets:
            levels = [self.tree.at(path[:depth], maybe=True) for depth in range(len(path) + 1)]
            marked = any(map(self.tree.sensitive, levels))
            may_hold = isinstance(value, dict | list) or _takes_container(levels[-1])
            if marked or may_hold or not levels[-1]:
                return f"a hidden {wording.type_of(value)}"
        return quote(value)


def _takes_container(parts: list[Schema]) -> bool:
    return not {"object", "array"}.isdisjoint(tree.types(parts))
