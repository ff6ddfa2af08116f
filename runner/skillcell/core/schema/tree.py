"""Finds the parts of a schema that apply at a place in a value."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import unquote

from skillcell.contract.manifest import Schema
from skillcell.core.schema.compiled import compile_schema

Path = Sequence[str | int]
# Keywords whose values are schemas by name, and those whose values are a schema or a list of them.
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_NESTED = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "contentSchema"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}


class Tree:
    def __init__(self, root: Schema) -> None:
        self.root = root

    def parts(self, schemas: Iterable[Any], maybe: bool = False) -> list[Schema]:
        """The schemas with all that they pull in. `maybe` adds the parts that apply only to some values."""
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
            options = [one for one in schema.get(keyword, ()) if one != {"type": "null"}]
            if maybe or len(options) == 1:
                yield from options
        if maybe:
            yield from (schema.get(keyword) for keyword in ("if", "then", "else"))
            for keyword in ("dependentSchemas", "dependencies"):
                yield from schema.get(keyword, {}).values()

    def resolve(self, ref: object) -> Any:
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
        """A reference that cannot be followed may lead to the mark."""
        return any(
            part.get("writeOnly") or "$dynamicRef" in part or ("$ref" in part and self.resolve(part["$ref"]) is None)
            for part in parts
        )

    def below(self, parts: Iterable[Schema], step: str | int, maybe: bool = False) -> list[Schema]:
        parts = list(parts)
        marked = (one for part in parts if maybe for one in self._marked_for(part, step))
        return self.parts((*(child(part, step) for part in parts), *marked), maybe)

    def _marked_for(self, part: Schema, step: str | int) -> list[Any]:
        """What applies beside `child`, where missing it would show a sensitive value."""
        if isinstance(step, int):
            return [part["contains"]] if "contains" in part and self.holds_mark(part["contains"]) else []
        patterns = part.get("patternProperties", {}).items()
        return [one for pattern, one in patterns if self.holds_mark(one) and _matcher(pattern)(step)]

    def holds_mark(self, schema: Any) -> bool:
        """Whether it is sensitive, or leads to a part that is."""
        return id(schema) in self._holders

    @cached_property
    def _holders(self) -> set[int]:
        above: dict[int, list[int]] = {id(self.root): []}
        waiting, marks = [self.root], []
        while waiting:
            schema = waiting.pop()
            marks += [id(schema)] * self.sensitive([schema])
            held = [one for keyword, value in schema.items() for one in (inner(keyword, value) or {}).values()]
            for one in (*held, self.resolve(schema.get("$ref"))):
                if isinstance(one, dict):
                    waiting += [one] * (id(one) not in above)
                    above.setdefault(id(one), []).append(id(schema))
        found: set[int] = set()
        while marks:
            if (mark := marks.pop()) not in found:
                found.add(mark)
                marks += above[mark]
        return found

    def at(self, path: Path, maybe: bool = False) -> list[Schema]:
        parts = self.parts([self.root], maybe)
        for step in path:
            parts = self.below(parts, step, maybe)
        return parts


@lru_cache(1024)
def _matcher(pattern: str) -> Callable[[str], bool]:
    return compile_schema({"pattern": pattern}, "a name").is_valid


def inner(keyword: str, value: Any) -> dict[str, Any] | None:
    """The schemas that a keyword holds, by name or number. None if it is not of that kind."""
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
            for name, part in (inner(keyword, value) or {}).items():
                yield from walk(part, f"{place}{name}." if keyword in _BY_NAME else place)


def child(schema: Schema, step: str | int) -> Any:
    if isinstance(step, str):
        extra = None if schema.get("patternProperties") else schema.get("additionalProperties")
        return schema.get("properties", {}).get(step, extra)
    items = schema.get("items")
    if isinstance(items, list):
        return items[step] if step < len(items) else schema.get("additionalItems")
    prefix = schema.get("prefixItems", ())
    return prefix[step] if step < len(prefix) else items


def names(parts: Iterable[Schema]) -> list[str]:
    return list(dict.fromkeys(name for part in parts for name in part.get("properties", ())))


def required(parts: Iterable[Schema]) -> list[str]:
    return list(dict.fromkeys(name for part in parts for name in part.get("required", ())))


def types(parts: Iterable[Schema]) -> list[str]:
    listed = [part["type"] for part in parts if "type" in part]
    return list(dict.fromkeys(name for one in listed for name in ([one] if isinstance(one, str) else one)))


def keyword(parts: Iterable[Schema], name: str, default: Any = None) -> Any:
    return next((part[name] for part in parts if name in part), default)
