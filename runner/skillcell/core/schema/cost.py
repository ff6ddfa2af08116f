"""Bounds cheaply what it takes to check a value, before the value is parsed or the schema is compiled.

The cost of a check is about a schema's *weight* times the number of values. A weight of 1 is one simple keyword.
"""

import math
import re
from typing import Any

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract.manifest import Schema
from skillcell.core.schema import tree

# A larger schema, or one with heavier patterns in all, takes too long even to compile.
_SCHEMA_BYTES = 64 * limits.KB
_PATTERNS_WEIGHT = 5000
# Defaults are filled in by Python, which is far slower than the validator.
_DEFAULT_WEIGHT = 10
_REPETITION = re.compile(r"\{(?:\d*,)?(\d{1,9}),?\}")
_SPLIT_STRINGS = 2000


def values_in(text: bytes) -> int:
    """About how many values a JSON text has. Each KB of a long string counts as one."""
    outside_strings = len(text)
    if len(text) > limits.KB:
        *pieces, rest = text.split(b'"', 2 * _SPLIT_STRINGS)
        outside_strings, in_string = len(rest) + len(pieces), False
        for piece in pieces:
            if not in_string:
                outside_strings += len(piece)
            # An odd number of backslashes escapes the quote that follows them.
            if not piece.endswith(b"\\") or (len(piece) - len(piece.rstrip(b"\\"))) % 2 == 0:
                in_string = not in_string
    return outside_strings // 4 + len(text) // limits.KB + 1


def weight_of(schema: Schema) -> float:
    """The most work that the schema can cause for one value. It is infinite if there is no telling."""
    if len(to_json(schema)) > _SCHEMA_BYTES:
        return math.inf
    weigher = _Weigher(schema)
    try:
        weight = weigher.weigh(schema)
    except RecursionError:
        return math.inf
    return weight if weigher.patterns_weight <= _PATTERNS_WEIGHT else math.inf


class _Weigher:
    """Weighs each part once, however many references lead to it. The schema need not be valid."""

    def __init__(self, schema: Schema) -> None:
        self._tree = tree.Tree(schema)
        self._weights: dict[int, float] = {}
        self.patterns_weight = 0.0

    def weigh(self, part: Any) -> float:
        if not isinstance(part, dict):
            return 0
        if id(part) not in self._weights:
            # This is what a reference finds if it leads back here. A recursive choice can double with each level.
            self._weights[id(part)] = math.inf
            self._weights[id(part)] = self._weigh(part)
        return self._weights[id(part)]

    def _weigh(self, part: Schema) -> float:
        rebases_references = "$id" in part and part is not self._tree.root
        if rebases_references or "$dynamicRef" in part or "$recursiveRef" in part:
            return math.inf
        weight = 1.0
        for keyword, value in part.items():
            if keyword not in ("$defs", "definitions"):
                weight += self._of_keyword(keyword, value)
        if "unevaluatedProperties" in part or "unevaluatedItems" in part:
            # These check the other keywords over again.
            weight *= 2
        return weight

    def _of_keyword(self, keyword: str, value: Any) -> float:
        if keyword == "$ref":
            target = self._tree.resolve(value)
            return math.inf if target is None else self.weigh(target)
        if keyword == "default":
            return _DEFAULT_WEIGHT + len(to_json(value)) / 4
        if keyword in ("enum", "required", "dependentRequired", "const"):
            return len(to_json(value)) / 64
        if keyword == "pattern":
            return self._of_pattern(str(value))
        parts = tree.subschemas(keyword, value) or {}
        if keyword == "properties":
            # A value is under only one of the names, but an object can get the defaults of them all.
            filled = sum(self.weigh(one) for one in parts.values() if self._may_have_default(one))
            return max([filled, *map(self.weigh, parts.values())]) + len(parts) / 8
        weight = sum(map(self.weigh, parts.values()))
        if keyword == "patternProperties":
            weight += sum(map(self._of_pattern, parts))
        return weight

    def _may_have_default(self, part: Any) -> bool:
        return isinstance(part, dict) and not part.keys().isdisjoint(("default", "$ref", "allOf", "anyOf", "oneOf"))

    def _of_pattern(self, pattern: str) -> float:
        """Matching takes time in proportion to the pattern's size with its counted repetitions written out."""
        counts = [max(float(count), 1) for count in _REPETITION.findall(pattern)]
        written_out = len(pattern) * math.prod(counts) if "){" in pattern else len(pattern) + sum(counts)
        self.patterns_weight += written_out / 4
        return written_out / 4
