"""Takes a schema apart into plain alternatives, so that `subset.py` can compare it with another.

For example, `{allOf: [A], anyOf: [B, C]}` has two alternatives: the parts A and B, and the parts A and C.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract.manifest import Schema
from skillcell.core.schema import tree
from skillcell.core.schema.compiled import Compiled
from skillcell.core.schema.tree import Tree
from skillcell.core.schema.wording import type_of

# These are JSON Schema's types, except that a `number` always has a fraction, so that no value is of two kinds.
KINDS = ("null", "boolean", "integer", "number", "string", "array", "object")
_ALL_VALUES: dict[str, list[Any]] = {"null": [None], "boolean": [False, True]}
_MAX_ALTERNATIVES = 256
_MAX_DEPTH = 32
# Keywords that look at several properties or items at once.
_CROSS_PROPERTY_RULES = {
    *("not", "if", "minProperties", "maxProperties", "propertyNames", "patternProperties", "uniqueItems", "contains"),
    *("dependentRequired", "dependentSchemas", "dependencies", "unevaluatedProperties"),
}
_PROSE = ("description", "title", "examples", "$comment")
# Subschemas that all apply to the same value.
Parts = list[Schema]


class UndecidedError(Exception):
    """The comparison cannot decide. The message says why, and is shown to the publisher."""


def kind_of(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return "integer"
    return type_of(value)


def kinds(parts: Parts) -> list[str]:
    """The kinds of value that the `type`, `const` and `enum` of every part allow."""
    found = set(KINDS)
    for part in parts:
        if "type" in part:
            declared = set(tree.types([part]))
            if "number" in declared:
                declared.add("integer")
            found &= declared
        if (values := listed(part)) is not None:
            found &= set(map(kind_of, values))
    return [kind for kind in KINDS if kind in found]


def listed(part: Schema) -> list[Any] | None:
    """The values of its `const` or `enum`, or None if it has neither."""
    return [part["const"]] if "const" in part else part.get("enum")


def _has_several_containers(part: Schema) -> bool:
    """Whether several of its options take an object or an array, so that a default inside can decide which fits."""
    options = (one for key in ("anyOf", "oneOf") for one in part.get(key, ()) if isinstance(one, dict))
    return sum(bool({"object", "array"} & set(kinds([one]))) for one in options) > 1


class ComparableSchema:
    """One side of a comparison: a whole schema, and the questions that the proof asks about its parts.

    With `fills_defaults`, its defaults are filled in before a value is checked against it.
    """

    def __init__(self, schema: Schema, fills_defaults: bool) -> None:
        self._root = schema
        self._fills_defaults = fills_defaults
        self._tree = Tree(schema)
        self._compiled = Compiled(schema, "the skill")
        self._steps = 0
        named = re.search(r"draft-0[0-9]|2019-09", str(schema.get("$schema", "")))
        self.draft = named[0] if named else "2020-12"
        # If so, the default of one property can decide whether the others are valid.
        self.has_cross_property_rules = any(
            part.keys() & _CROSS_PROPERTY_RULES or _has_several_containers(part) for _, part in tree.walk(schema)
        )

    def count_step(self) -> None:
        """Bounds the work, which a small schema could otherwise make exponential."""
        self._steps += 1
        if self._steps > limits.COMPARISON_STEPS:
            raise UndecidedError("it is too large to compare")

    def default(self, parts: Parts, name: str) -> bytes | None:
        """The default that would be filled in for a property. It is JSON, so that null differs from no default."""
        if self._fills_defaults:
            for part in self._tree.below(parts, name):
                if "default" in part:
                    return to_json(part["default"])
        return None

    def _referenced(self, part: Schema) -> Any:
        if (found := self._tree.resolve(part["$ref"])) is None:
            raise UndecidedError(f"it uses the reference {part['$ref']}")
        return found

    def conjuncts(self, part: Schema) -> list[Any]:
        """The subschemas that always apply together with it: the target of its `$ref`, and those in its `allOf`."""
        referenced = [self._referenced(part)] if "$ref" in part else []
        return [*referenced, *part.get("allOf", ())]

    def effective(self, part: Schema) -> Schema:
        """The keywords of a part that a validator obeys. Drafts before 2019-09 ignore all that is next to a `$ref`."""
        if "$id" in part and part is not self._root:
            raise UndecidedError("it has an $id of its own")
        if self.draft.startswith("draft") and "$ref" in part:
            return {"$ref": part["$ref"]}
        if self.draft != "2020-12" and "prefixItems" in part:
            raise UndecidedError(f"it uses prefixItems, which {self.draft} ignores")
        return part

    def alternatives(self, schemas: Iterable[Any], depth: int = 0) -> list[Parts]:
        """Every value that all of `schemas` accept is accepted by all the parts of some alternative.

        The reverse need not hold, since `oneOf` is read as `anyOf`. That can add a gap, but never hide one.
        """
        self.count_step()
        if depth > _MAX_DEPTH:
            raise UndecidedError("its references go round in a circle")
        found: list[Parts] = [[]]
        for schema in schemas:
            for choice in self._choices(schema, depth + 1):
                if len(found) * len(choice) > _MAX_ALTERNATIVES:
                    raise UndecidedError(f"it has over {_MAX_ALTERNATIVES} alternatives")
                found = [_union(parts, more) for parts, more in itertools.product(found, choice)]
        return found

    def _choices(self, schema: Any, depth: int) -> Iterator[list[Parts]]:
        """Lists of alternatives. A value that fits the schema fits one alternative of each list."""
        if schema is False:
            yield []
        if not isinstance(schema, dict):
            return
        part = self.effective(schema)
        if part is schema:
            yield [[part]]
        yield self.alternatives(self.conjuncts(part), depth)
        for keyword in ("anyOf", "oneOf"):
            if keyword in part:
                yield [one for option in part[keyword] for one in self.alternatives([option], depth)]

    def values(self, parts: Parts, kind: str) -> list[Any] | None:
        """All the values of that kind that the parts accept, or None if they cannot be listed."""
        enums = (values for part in parts if (values := listed(part)) is not None)
        candidates = next(enums, _ALL_VALUES.get(kind))
        if candidates is None:
            return None
        of_kind = (value for value in candidates if kind_of(value) == kind)
        return [value for value in of_kind if all(self._compiled.fits(part, value) for part in parts)]

    def accepts(self, schema: Any, value: Any) -> bool:
        if isinstance(schema, dict) and not self._compiled.has_validator(schema):
            raise UndecidedError("it cannot be checked apart from the rest")
        return self._compiled.fits(schema, value)

    def outline(self, value: Any, followed: tuple[str, ...] = ()) -> Any:
        """A subschema with its references written out and without its prose, to tell whether it has changed."""
        self.count_step()
        if not isinstance(value, dict):
            return to_json(value)
        if "$dynamicRef" in value or "$recursiveRef" in value:
            raise UndecidedError("its references are too involved")
        found: dict[str, Any] = {}
        for key, item in value.items():
            if (subschemas := tree.subschemas(key, item)) is not None:
                found[key] = {name: self.outline(one, followed) for name, one in subschemas.items()}
            elif key == "$ref" and item not in followed:
                found[key] = self.outline(self._referenced(value), (*followed, item))
            elif key not in _PROSE:
                found[key] = to_json(item)
        return found


def _union(first: Parts, second: Parts) -> Parts:
    return list({id(part): part for part in (*first, *second)}.values())
