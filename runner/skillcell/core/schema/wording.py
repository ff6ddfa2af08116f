"""Puts what a schema demands into plain words, and makes an example of a value that meets it."""

import math
from collections.abc import Mapping
from typing import Any

from skillcell.contract.errors import quote, shorten
from skillcell.contract.manifest import Schema
from skillcell.core.schema import tree
from skillcell.core.schema.tree import Tree

BOUNDS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "more than {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
    "minProperties": "at least {} keys",
    "maxProperties": "at most {} keys",
    "pattern": "text that matches {}",
    "format": "text in the format {}",
}
_FORMATS = {
    "date": "2025-01-31",
    "date-time": "2025-01-31T09:30:00Z",
    "time": "09:30:00Z",
    "duration": "PT30M",
    "email": "name@example.com",
    "hostname": "example.com",
    "uri": "https://example.com/",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
}
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def type_of(value: object) -> str:
    return _TYPES.get(type(value), "null")


def describe(parts: list[Schema]) -> str:
    """What sort of value the parts ask for, such as "string or null"."""
    if options := tree.keyword(parts, "enum"):
        return shorten("one of " + ", ".join(map(quote, options)), 600)
    choices = [one for key in ("anyOf", "oneOf") for one in tree.keyword(parts, key, ()) if isinstance(one, dict)]
    return " or ".join(tree.types(parts + choices)) or "a value"


def expectation(keyword: str, facts: Mapping[str, Any], parts: list[Schema]) -> str:
    """What one broken keyword asks for, such as "at most 5 items"."""
    if keyword in BOUNDS and facts:
        return BOUNDS[keyword].format(shorten(str(next(iter(facts.values())))))
    if keyword == "type":
        return " or ".join(facts["types"])
    if keyword == "enum":
        return describe([{"enum": facts["options"]}])
    if keyword == "const":
        return f"exactly {quote(next(iter(facts.values())))}"
    if keyword == "uniqueItems":
        return "items that all differ"
    if keyword in ("anyOf", "oneOf"):
        return f"{describe(parts)} in {'one' if keyword == 'anyOf' else 'exactly one'} of the forms under {keyword}"
    return "no value" if keyword == "nothing" else f"{describe(parts)} that meets all of the schema's conditions"


def example(schema: Tree, parts: list[Schema], depth: int = 0) -> Any:
    """The author's own example if there is one; otherwise one of the right shape."""
    for name in ("examples", "enum"):
        if isinstance(listed := tree.keyword(parts, name), list) and listed:
            return listed[0]
    for name in ("const", "default"):
        if (value := tree.keyword(parts, name)) is not None:
            return value
    kinds = tree.types(parts) or tree.types(schema.parts(parts, maybe=True))
    kind = next((one for one in kinds if one != "null"), "object" if tree.names(parts) else "string")
    if kind == "object":
        wanted = tree.required(parts)[:10] if depth < 3 else []
        return {name: example(schema, schema.below(parts, name), depth + 1) for name in wanted}
    if kind == "array":
        count = min(max(tree.keyword(parts, "minItems", 1), 1), 5) if depth < 3 else 0
        return [example(schema, schema.below(parts, index), depth + 1) for index in range(int(count))]
    if kind in ("integer", "number"):
        return _number(parts, kind)
    if kind == "boolean":
        return True
    text = "text".ljust(min(int(tree.keyword(parts, "minLength", 0)), 100), "x")
    return _FORMATS.get(tree.keyword(parts, "format"), text[: int(tree.keyword(parts, "maxLength", 100))])


def _number(parts: list[Schema], kind: str) -> float:
    """The first of a few likely numbers that lies within the bounds, or 1 if none does."""
    low, high = tree.keyword(parts, "minimum", -math.inf), tree.keyword(parts, "maximum", math.inf)
    above, below = tree.keyword(parts, "exclusiveMinimum", -math.inf), tree.keyword(parts, "exclusiveMaximum", math.inf)
    tries = [tree.keyword(parts, "multipleOf", 1), low, high, above + 1, below - 1]
    tries.append((max(low, above) + min(high, below)) / 2)
    fitting = (n for n in tries if low <= n <= high and above < n < below and (kind == "number" or n % 1 == 0))
    return next(fitting, 1)
