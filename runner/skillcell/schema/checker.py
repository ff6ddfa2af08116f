"""A compiled schema, which says what is wrong with a value in words that a model can act on."""

import itertools
from collections.abc import Iterator
from typing import Any

import jsonschema_rs
from jsonschema_rs import ValidationError
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract.errors import Issue, SkillcellError, did_you_mean, path_text, quote, shorten
from skillcell.contract.manifest import Schema
from skillcell.schema import tree, wording
from skillcell.schema.tree import Path, Tree

# The validator builds every error before it returns one, so a huge value is told only its first.
_ALL_ERRORS_BYTES = 128 * limits.KB


def compile_schema(schema: Schema, what: str) -> jsonschema_rs.Validator:
    """Fetches nothing, and matches patterns in linear time."""
    try:
        return jsonschema_rs.validator_for(
            schema, offline=True, validate_formats=True, pattern_options=jsonschema_rs.RegexOptions()
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        place = path_text(getattr(error, "instance_path", ()))
        raise SkillcellError(
            "invalid_skill",
            f"The schema of {what} is not valid{f' at {place}' if place else ''}: "
            f"{shorten(str(getattr(error, 'message', error)), 400)}.",
            "Use JSON Schema 2020-12, or draft-07 named in $schema, with no remote $ref, "
            "and no look-around or back-reference in a pattern.",
        ) from error


class Checker:
    def __init__(self, schema: Schema, what: str) -> None:
        self.validators = [compile_schema(schema, what)]
        self.tree = Tree(schema)
        self._has_secrets = b'"writeOnly":true' in to_json(schema)

    def accepts(self, value: Any) -> bool:
        return all(validator.is_valid(value) for validator in self.validators)

    def errors(self, value: Any) -> list[ValidationError]:
        if len(to_json(value)) <= _ALL_ERRORS_BYTES:
            found = [error for validator in self.validators for error in validator.iter_errors(value)]
        else:
            found = []
            for validator in self.validators:
                try:
                    validator.validate(value)
                except ValidationError as error:
                    found.append(error)
        return [precise for error in found for precise in _precise(error)]

    def issues(self, value: Any) -> list[Issue]:
        found = (issue for error in self.errors(value) for issue in self._explain(error))
        return list({str(issue): issue for issue in itertools.islice(found, limits.ISSUES)}.values())

    def _explain(self, error: ValidationError) -> Iterator[Issue]:
        path, facts = error.instance_path, error.kind.as_dict()
        if error.kind.name == "required":
            place = [*path, str(facts["property"])]
            yield self._issue(place, wording.describe(self.tree.at(place)) + " (required)", "nothing")
        elif error.kind.name in ("additionalProperties", "unevaluatedProperties"):
            known = tree.names(self.tree.at(path, maybe=True))
            listed = shorten("one of the names " + ", ".join(known), 400) if known else "no such name"
            for name in facts["unexpected"]:
                received = f"an unknown name. {did_you_mean(name, known)}".strip(". ")
                yield Issue(path=path_text([*path, name]), expected=listed, received=received)
        else:
            expected = wording.expectation(error.kind.name, facts, self.tree.at(path))
            yield self._issue(path, expected, self.show(path, error.instance))

    def _issue(self, path: Path, expected: str, received: str) -> Issue:
        example = wording.example(self.tree, self.tree.at(path))
        return Issue(path=path_text(path), expected=expected, received=received, example=quote(example))

    def show(self, path: Path, value: Any) -> str:
        """A value for a message, unless it is or may hold a sensitive one."""
        if self._has_secrets:
            levels = [self.tree.at(path[:depth], maybe=True) for depth in range(len(path) + 1)]
            marked = any(part.get("writeOnly") for parts in levels for part in parts)
            may_hold = isinstance(value, dict | list) or {"object", "array"} & set(tree.types(levels[-1]))
            if marked or may_hold or not levels[-1]:
                return f"a hidden {wording.type_of(value)}"
        return quote(value)


def _precise(error: ValidationError) -> list[ValidationError]:
    """Of a choice, the errors of the one option that has the value's type, if there is just one."""
    if error.kind.name in ("anyOf", "oneOf"):
        options: list[list[ValidationError]] = error.kind.as_dict().get("context", [])
        fitting = [
            option
            for option in options
            if not any(one.kind.name == "type" and one.instance_path == error.instance_path for one in option)
        ]
        if len(fitting) == 1 and fitting[0]:
            return [precise for one in fitting[0] for precise in _precise(one)]
    return [error]
