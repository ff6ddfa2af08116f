"""Finds keys in a schema that are not JSON Schema, such as `min` for `minimum`. A validator ignores them silently."""

from collections.abc import Iterator
from typing import Any

from skillcell.core.schema import tree
from skillcell.core.schema.wording import BOUNDS

# The keywords whose value is not itself a schema.
_PLAIN = {
    *BOUNDS,
    *("type", "enum", "const", "required", "dependentRequired", "dependencies", "uniqueItems"),
    *("minContains", "maxContains", "contentEncoding", "contentMediaType"),
    *("title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly", "discriminator"),
}


def unknown(schema: Any) -> Iterator[str]:
    for place, part in tree.walk(schema):
        for key, value in part.items():
            if key not in _PLAIN and not key.startswith(("$", "x-")) and tree.subschemas(key, value) is None:
                yield place + key
