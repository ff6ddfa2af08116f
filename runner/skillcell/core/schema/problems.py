"""Finds the places where a value breaks a schema, one at a time.

The validator's own list of errors cannot be used: it is built whole, and doubles with each level of nested choices. So
this module walks the schema, and asks the validator for errors only about keywords that do not descend.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from jsonschema_rs import Validator

from skillcell.contract.manifest import Schema
from skillcell.core.schema import tree
from skillcell.core.schema.compiled import Compiled, compile_schema, members
from skillcell.core.schema.tree import Place, Tree
from skillcell.core.schema.wording import BOUNDS, type_of

# The keywords that can be checked without descending into properties or items.
_LOCAL = {*BOUNDS, "type", "enum", "const", "required", "dependentRequired", "uniqueItems"}


@dataclass(frozen=True, slots=True)
class Problem:
    """One keyword that the value at `path` breaks."""

    path: Place
    # Two are not JSON Schema's own: `nothing` if no value is allowed here, and `other` if no keyword could be blamed.
    keyword: str
    # The validator's details, such as the limit that was passed or the property that is missing.
    facts: Mapping[str, Any]
    value: Any


def names_only(parts: list[Schema]) -> Schema:
    """A schema that refuses the names that none of `parts` knows."""
    return {
        "properties": dict.fromkeys(tree.names(parts), True),
        "patternProperties": {key: True for part in parts for key in part.get("patternProperties", ())},
        "additionalProperties": False,
    }


def local_problems(validator: Validator, value: Any, path: Place) -> Iterator[Problem]:
    for error in validator.iter_errors(value):
        yield Problem(path, error.kind.name, error.kind.as_dict(), value)


class ProblemFinder:
    """Finds the problems of values under one schema. It is lazy, so a caller pays only for those that it takes."""

    def __init__(self, compiled: Compiled, schema: Tree) -> None:
        self._compiled, self._tree = compiled, schema
        self._local: dict[int, Validator] = {}

    def problems(self, schema: Any, value: Any, path: Place = (), entered: tuple[int, ...] = ()) -> Iterator[Problem]:
        """`entered` has the ids of the parts that led here for this same value, so that a cycle of `$ref` ends."""
        if id(schema) in entered or self._compiled.fits(schema, value):
            return
        if not schema:
            yield Problem(path, "nothing", {}, value)
            return
        found = False
        for problem in self._by_keyword(schema, value, path, (*entered, id(schema))):
            found = True
            yield problem
        if not found:
            yield Problem(path, "other", {}, value)

    def _by_keyword(self, schema: Schema, value: Any, path: Place, entered: tuple[int, ...]) -> Iterator[Problem]:
        local = list(local_problems(self._local_validator(schema), value, path))
        # A value of the wrong sort has that one problem. The list of an `enum` says more than a `type` does.
        for keyword in ("enum", "type"):
            for problem in local:
                if problem.keyword == keyword:
                    yield problem
                    return
        yield from local
        for part in (self._tree.resolve(schema.get("$ref")), *schema.get("allOf", ())):
            yield from self.problems(part, value, path, entered)
        if "if" in schema:
            branch = "then" if self._compiled.fits(schema["if"], value) else "else"
            yield from self.problems(schema.get(branch), value, path, entered)
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                yield from self._choice(keyword, schema[keyword], value, path, entered)
        for step, item in members(value):
            child = tree.child(schema, step)
            if isinstance(child, dict) and not self._compiled.fits(child, item):
                yield from self.problems(child, item, (*path, step))

    def _local_validator(self, schema: Schema) -> Validator:
        if id(schema) not in self._local:
            local = {key: value for key, value in schema.items() if key in _LOCAL}
            if "$schema" in self._tree.root:
                local["$schema"] = self._tree.root["$schema"]
            if schema.get("additionalProperties") is False:
                local |= names_only([schema])
            self._local[id(schema)] = compile_schema(local, "a part")
        return self._local[id(schema)]

    def _choice(
        self, keyword: str, options: list[Any], value: Any, path: Place, entered: tuple[int, ...]
    ) -> Iterator[Problem]:
        """The problems under an `anyOf` or `oneOf`.

        If the value's type or a tag in it shows which option was meant, they are that option's. Otherwise the choice as
        a whole is the problem.
        """
        if valid := sum(self._compiled.fits(option, value) for option in options):
            if valid > 1 and keyword == "oneOf":
                yield Problem(path, keyword, {}, value)
            return
        option_types = [tree.types(self._tree.parts([option], maybe=True)) for option in options]
        value_types = {type_of(value)}
        if "integer" in value_types:
            value_types.add("number")
        candidates = [
            option for option, types in zip(options, option_types, strict=True) if not types or value_types & set(types)
        ]
        if not candidates:
            all_types = list(dict.fromkeys(one for types in option_types for one in types))
            yield Problem(path, "type", {"types": all_types}, value)
            return
        if len(candidates) > 1 and isinstance(value, dict):
            candidates = [option for option in candidates if self._tags_match(option, value)]
        if len(candidates) == 1:
            yield from self.problems(candidates[0], value, path, entered)
        else:
            yield Problem(path, keyword, {}, value)

    def _tags_match(self, option: Any, value: dict[str, Any]) -> bool:
        """A tag is a property with a `const` or an `enum`, which tells the options of a union apart."""
        return all(
            self._compiled.fits(tag, value[name])
            for part in self._tree.parts([option])
            for name, tag in part.get("properties", {}).items()
            if name in value and isinstance(tag, dict) and ("const" in tag or "enum" in tag)
        )
