"""Finds the parts of a schema that apply at a place in a value."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from skillcell.contract.manifest import Schema
from skillcell.core.schema.compiled import compile_schema
from skillcell.core.schema.lazy import LazyProperty

# The property names and array indexes that lead to a place in a value. `Place` is the hashable form.
Path = Sequence[str | int]
Place = tuple[str | int, ...]
# Keywords whose values are schemas by name, and those whose values are a schema or a list of them.
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_NESTED = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "contentSchema"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}


class Tree:
    """Navigates a schema by the paths of the values that it describes, through references and combinators.

    By default its methods give the parts that apply to every value at a place. With `maybe` they add those that apply
    only to some, such as the options of an `anyOf`.
    """

    def __init__(self, root: Schema) -> None:
        self.root = root

    def parts(self, schemas: Iterable[Any], maybe: bool = False) -> list[Schema]:
        """The given schemas, and all that they bring in for the same value."""
        found: dict[int, Schema] = {}
        waiting = list(schemas)[::-1]
        while waiting:
            schema = waiting.pop()
            if isinstance(schema, dict) and id(schema) not in found:
                found[id(schema)] = schema
                waiting += self._pulled_in(schema, maybe)
        return list(found.values())

    def _pulled_in(self, schema: Schema, maybe: bool) -> Iterator[Any]:
        yield self.resolve(schema.get("$ref"))
        yield from schema.get("allOf", ())
        for keyword in ("anyOf", "oneOf"):
            options = without_null(schema.get(keyword, ()))
            if maybe or len(options) == 1:
                yield from options
        if maybe:
            yield from (schema.get(keyword) for keyword in ("if", "then", "else"))
            for keyword in ("dependentSchemas", "dependencies"):
                yield from schema.get(keyword, {}).values()

    def resolve(self, ref: object) -> Any:
        """The target of a `$ref` that is a JSON Pointer into this schema. Any other reference gives None."""
        if not isinstance(ref, str) or not (ref == "#" or ref.startswith("#/")):
            return None
        target: Any = self.root
        for step in unquote(ref).split("/")[1:]:
            try:
                target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
            except (KeyError, IndexError, ValueError, TypeError):
                return None
        return target

    def sensitive(self, parts: Iterable[Schema]) -> bool:
        """Whether any part is marked. A reference that cannot be followed counts, since it may lead to a mark."""
        return any(
            part.get("writeOnly") or "$dynamicRef" in part or ("$ref" in part and self.resolve(part["$ref"]) is None)
            for part in parts
        )

    def below(self, parts: Iterable[Schema], step: str | int, maybe: bool = False) -> list[Schema]:
        """The parts that apply to one property or item of a value that `parts` describe."""
        parts = list(parts)
        marked = (one for part in parts if maybe for one in self._marked_for(part, step))
        return self.parts((*(child(part, step) for part in parts), *marked), maybe)

    def _marked_for(self, part: Schema, step: str | int) -> list[Any]:
        """The `contains` and `patternProperties` that may apply to this step and lead to a mark.

        `child` ignores those keywords, but to miss a mark in them would show a sensitive value.
        """
        if isinstance(step, int):
            return [part["contains"]] if "contains" in part and self.holds_mark(part["contains"]) else []
        patterns = part.get("patternProperties", {}).items()
        return [one for pattern, one in patterns if self.holds_mark(one) and _matcher(pattern)(step)]

    def holds_mark(self, schema: Any) -> bool:
        """Whether it is sensitive, or leads to a part that is."""
        return id(schema) in self._parts_leading_to_marks

    @LazyProperty
    def _parts_leading_to_marks(self) -> set[int]:
        """Their ids. It goes down the schema to find the marks, and then up from each mark through its parents."""
        parents: dict[int, list[int]] = {id(self.root): []}
        waiting = [self.root]
        marked: list[int] = []
        while waiting:
            schema = waiting.pop()
            if self.sensitive([schema]):
                marked.append(id(schema))
            nested = [one for keyword, value in schema.items() for one in (subschemas(keyword, value) or {}).values()]
            for one in (*nested, self.resolve(schema.get("$ref"))):
                if isinstance(one, dict):
                    if id(one) not in parents:
                        waiting.append(one)
                    parents.setdefault(id(one), []).append(id(schema))
        found: set[int] = set()
        while marked:
            if (part_id := marked.pop()) not in found:
                found.add(part_id)
                marked += parents[part_id]
        return found

    def at(self, path: Path, maybe: bool = False) -> list[Schema]:
        """The parts that apply at a path from the root."""
        parts = self.parts([self.root], maybe)
        for step in path:
            parts = self.below(parts, step, maybe)
        return parts


@lru_cache(1024)
def _matcher(pattern: str) -> Callable[[str], bool]:
    return compile_schema({"pattern": pattern}, "a name").is_valid


def subschemas(keyword: str, value: Any) -> dict[str, Any] | None:
    """The schemas that a keyword holds, by name or index, or None if it is not a keyword that holds schemas."""
    if keyword in _BY_NAME or (keyword == "dependencies" and isinstance(value, dict)):
        return value if isinstance(value, dict) else {}
    if keyword in _NESTED:
        return {f"[{at}]": one for at, one in enumerate(value)} if isinstance(value, list) else {"": value}
    return None


def walk(schema: Any, place: str = "") -> Iterator[tuple[str, Schema]]:
    """Every schema within one, with the names that lead to it."""
    if isinstance(schema, dict):
        yield place, schema
        for keyword, value in schema.items():
            for name, part in (subschemas(keyword, value) or {}).items():
                yield from walk(part, f"{place}{name}." if keyword in _BY_NAME else place)


def child(schema: Schema, step: str | int) -> Any:
    """The subschema that one part gives to a property or an item, or None if it gives none that is sure to apply."""
    if isinstance(step, str):
        extra = None if schema.get("patternProperties") else schema.get("additionalProperties")
        return schema.get("properties", {}).get(step, extra)
    items = schema.get("items")
    if isinstance(items, list):
        return items[step] if step < len(items) else schema.get("additionalItems")
    prefix = schema.get("prefixItems", ())
    return prefix[step] if step < len(prefix) else items


def without_null(options: Iterable[Any]) -> list[Any]:
    """The real options of an `anyOf` or `oneOf`. "X or null" is only how an optional X is written."""
    return [option for option in options if option != {"type": "null"}]


def tuple_length(parts: Iterable[Schema]) -> int:
    """How many leading items of an array have a schema of their own position."""
    lists = (part.get(key) for part in parts for key in ("prefixItems", "items"))
    return max((len(one) for one in lists if isinstance(one, list)), default=0)


def names(parts: Iterable[Schema]) -> list[str]:
    """The properties that any of the parts declares."""
    return list(dict.fromkeys(name for part in parts for name in part.get("properties", ())))


def required(parts: Iterable[Schema]) -> list[str]:
    return list(dict.fromkeys(name for part in parts for name in part.get("required", ())))


def types(parts: Iterable[Schema]) -> list[str]:
    listed = [part["type"] for part in parts if "type" in part]
    return list(dict.fromkeys(name for one in listed for name in ([one] if isinstance(one, str) else one)))


def keyword(parts: Iterable[Schema], name: str, default: Any = None) -> Any:
    """The value of a keyword in the first part that has it."""
    return next((part[name] for part in parts if name in part), default)
