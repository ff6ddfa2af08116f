"""Finds slips such as `min` for `minimum`, which a validator passes over in silence."""

from collections.abc import Iterator
from typing import Any

from skillcell.schema.wording import BOUNDS

_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_NESTED = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "contentSchema"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
_PLAIN = {
    *BOUNDS,
    *("type", "enum", "const", "required", "dependentRequired", "dependencies", "uniqueItems"),
    *("minContains", "maxContains", "contentEncoding", "contentMediaType"),
    *("title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly", "discriminator"),
}


def unknown(schema: Any, place: str = "") -> Iterator[str]:
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key in _BY_NAME:
            for name, part in value.items() if isinstance(value, dict) else ():
                yield from unknown(part, f"{place}{name}.")
        elif key in _NESTED:
            for part in value if isinstance(value, list) else [value]:
                yield from unknown(part, place)
        elif key not in _PLAIN and not key.startswith(("$", "x-")):
            yield place + key
