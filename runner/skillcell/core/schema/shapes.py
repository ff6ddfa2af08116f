"""Takes a schema apart into plain alternatives, so that two schemas can be compared."""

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

# A `number` here has a fraction, so that no value is of two kinds.
KINDS = ("null", "boolean", "integer", "number", "string", "array", "object")
_FEW: dict[str, list[Any]] = {"null": [None], "boolean": [False, True]}
_ALTERNATIVES = 256
_RULES = {
    *("not", "if", "minProperties", "maxProperties", "propertyNames", "patternProperties", "uniqueItems", "contains"),
    *("dependentRequired", "dependentSchemas", "dependencies", "unevaluatedProperties"),
}
_NOTES = ("description", "title", "examples", "$comment")
# Schemas that all apply.
Parts = list[Schema]


class UndecidedError(Exception):
    """Its text says what could not be worked out."""


def kind_of(value: Any) -> str:
    return "integer" if isinstance(value, float) and value.is_integer() else type_of(value)


def kinds(parts: Parts) -> list[str]:
    found = set(KINDS)
    for part in parts:
        if "type" in part:
            stated = {part["type"]} if isinstance(part["type"], str) else set(part["type"])
            found &= stated | ({"integer"} if "number" in stated else set())
        if (values := listed(part)) is not None:
            found &= set(map(kind_of, values))
    return [kind for kind in KINDS if kind in found]


def listed(part: Schema) -> list[Any] | None:
    return [part["const"]] if "const" in part else part.get("enum")


def _overlap(part: Schema) -> bool:
    options = (one for key in ("anyOf", "oneOf") for one in part.get(key, ()) if isinstance(one, dict))
    return sum(bool({"object", "array"} & set(kinds([one]))) for one in options) > 1


class Shapes:
    def __init__(self, schema: Schema, filled: bool) -> None:
        """With `filled`, defaults are put in before a value is checked."""
        self.root, self.filled, self.tree = schema, filled, Tree(schema)
        self._compiled = Compiled(schema, "the skill")
        named = re.search(r"draft-0[0-9]|2019-09", str(schema.get("$schema", "")))
        self.draft = named[0] if named else "2020-12"
        # Whether a rule looks at several names at once, so that one default can decide it.
        self.ruled = any(part.keys() & _RULES or _overlap(part) for _, part in tree.walk(schema))
        self._steps = 0

    def spend(self) -> None:
        self._steps += 1
        if self._steps > limits.COMPARISON_STEPS:
            raise UndecidedError("it is too large to compare")

    def default(self, parts: Parts, name: str) -> bytes | None:
        """As JSON, if one would be filled in."""
        below = self.tree.below(parts, name) if self.filled else []
        return next((to_json(part["default"]) for part in below if "default" in part), None)

    def target(self, part: Schema) -> Any:
        if (found := self.tree.resolve(part["$ref"])) is None:
            raise UndecidedError(f"it uses the reference {part['$ref']}")
        return found

    def own(self, part: Schema) -> Schema:
        """What is in force of it. Before 2019, nothing beside a `$ref` was."""
        if "$id" in part and part is not self.root:
            raise UndecidedError("it has an $id of its own")
        if self.draft.startswith("draft") and "$ref" in part:
            return {"$ref": part["$ref"]}
        if self.draft != "2020-12" and "prefixItems" in part:
            raise UndecidedError(f"it uses prefixItems, which {self.draft} ignores")
        return part

    def alternatives(self, schemas: Iterable[Any], depth: int = 0) -> list[Parts]:
        """Every value that all of `schemas` accept is accepted by all the parts of some alternative."""
        self.spend()
        if depth > 32:
            raise UndecidedError("its references go round in a circle")
        found: list[Parts] = [[]]
        for schema in schemas:
            for choices in self._choices(schema, depth + 1):
                if len(found) * len(choices) > _ALTERNATIVES:
                    raise UndecidedError(f"it has over {_ALTERNATIVES} alternatives")
                found = [
                    list({id(one): one for one in (*a, *b)}.values()) for a, b in itertools.product(found, choices)
                ]
        return found

    def _choices(self, schema: Any, depth: int) -> Iterator[list[Parts]]:
        if not isinstance(schema, dict):
            yield [] if schema is False else [[]]
            return
        part = self.own(schema)
        yield [[part]] if part is schema else [[]]
        yield self.alternatives([*([self.target(part)] if "$ref" in part else []), *part.get("allOf", ())], depth)
        for keyword in ("anyOf", "oneOf"):
            if keyword in part:
                yield [one for option in part[keyword] for one in self.alternatives([option], depth)]

    def values(self, parts: Parts, kind: str) -> list[Any] | None:
        """All the values of that kind, if they can be listed."""
        few = next((found for part in parts if (found := listed(part)) is not None), None)
        if few is None and (few := _FEW.get(kind)) is None:
            return None
        return [one for one in few if kind_of(one) == kind and all(self._compiled.fits(part, one) for part in parts)]

    def accepts(self, schema: Any, value: Any) -> bool:
        if isinstance(schema, dict) and not self._compiled.knows(schema):
            raise UndecidedError("it cannot be checked apart from the rest")
        return self._compiled.fits(schema, value)

    def outline(self, value: Any, seen: tuple[str, ...] = ()) -> Any:
        """A schema with its references written out and without its prose, to tell whether it has changed."""
        self.spend()
        if not isinstance(value, dict):
            return to_json(value)
        if "$dynamicRef" in value or "$recursiveRef" in value:
            raise UndecidedError("its references are too involved")
        found: dict[str, Any] = {}
        for key, item in value.items():
            if (held := tree.inner(key, item)) is not None:
                found[key] = {name: self.outline(one, seen) for name, one in held.items()}
            elif key == "$ref" and item not in seen:
                found[key] = self.outline(self.target(value), (*seen, item))
            elif key not in _NOTES:
                found[key] = to_json(item)
        return found
