"""Finds the places where a value breaks a schema, one at a time.

The validator's own list of errors is built whole, and doubles with each level of nested choices.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from jsonschema_rs import Validator

from skillcell.contract.manifest import Schema
from skillcell.core.schema import tree
from skillcell.core.schema.compiled import Compiled, compile_schema
from skillcell.core.schema.tree import Tree
from skillcell.core.schema.wording import BOUNDS, type_of

# What can be checked without looking inside the value.
_LOCAL = {*BOUNDS, "type", "enum", "const", "required", "dependentRequired", "uniqueItems"}

Place = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Problem:
    path: Place
    keyword: str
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


class Finder:
    def __init__(self, compiled: Compiled, schema: Tree) -> None:
        self._compiled, self._tree = compiled, schema
        self._local: dict[int, Validator] = {}

    def problems(self, schema: Any, value: Any, path: Place = (), entered: tuple[int, ...] = ()) -> Iterator[Problem]:
        if id(schema) in entered or self._compiled.fits(schema, value):
            return
        found = False
        for problem in self._inside(schema, value, path, (*entered, id(schema))) if schema else ():
            found = True
            yield problem
        if not found:
            yield Problem(path, "other" if schema else "nothing", {}, value)

    def _inside(self, schema: Schema, value: Any, path: Place, entered: tuple[int, ...]) -> Iterator[Problem]:
        local = list(local_problems(self._local_validator(schema), value, path))
        if mistyped := [one for one in local if one.keyword == "enum"] or [
            one for one in local if one.keyword == "type"
        ]:
            yield mistyped[0]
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
        for step, item in (
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        ):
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
        """Looks inside only if the value's type, or a tag in it, leaves one option."""
        if valid := sum(self._compiled.fits(option, value) for option in options):
            if valid > 1 and keyword == "oneOf":
                yield Problem(path, keyword, {}, value)
            return
        kinds = [tree.types(self._tree.parts([option], maybe=True)) for option in options]
        actual = {type_of(value), "number" if type_of(value) == "integer" else ""}
        fitting = [option for option, named in zip(options, kinds, strict=True) if not named or actual & set(named)]
        if not fitting:
            yield Problem(path, "type", {"types": list(dict.fromkeys(one for named in kinds for one in named))}, value)
            return
        if len(fitting) > 1 and isinstance(value, dict):
            fitting = [option for option in fitting if self._tags_match(option, value)]
        if len(fitting) == 1:
            yield from self.problems(fitting[0], value, path, entered)
        else:
            yield Problem(path, keyword, {}, value)

    def _tags_match(self, option: Any, value: dict[str, Any]) -> bool:
        return all(
            self._compiled.fits(tag, value[name])
            for part in self._tree.parts([option])
            for name, tag in part.get("properties", {}).items()
            if name in value and isinstance(tag, dict) and ("const" in tag or "enum" in tag)
        )
