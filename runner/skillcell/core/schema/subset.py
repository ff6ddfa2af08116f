"""Proves that a `wide` schema accepts every value that a `narrow` one does, or lists the gaps in that proof.

1. Split the narrow schema into alternatives that hold no `anyOf` or `oneOf` (see `shapes.py`).
2. Split each alternative by the kind of value. One alternative with one kind is a *case*.
3. If the values of a case can be listed, validate each against the wide schema. Otherwise show that the case implies
   each keyword of the wide schema, and repeat the whole proof for items and properties.

The answer errs on one side only. No gap means that there is none, but a gap that is not `certain` may be a false alarm.
"""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

from skillcell import limits
from skillcell.contract.errors import path_text, quote
from skillcell.contract.manifest import Schema
from skillcell.core.schema import shapes, tree
from skillcell.core.schema.shapes import ComparableSchema, Parts, UndecidedError
from skillcell.core.schema.tree import Place


class _Bound(NamedTuple):
    inclusive: str
    # Lengths and counts have no exclusive form.
    exclusive: str
    # Whether the first limit is at least as strict as the second.
    as_strict: Callable[[Any, Any], bool]

    @property
    def is_lower(self) -> bool:
        return self.as_strict is operator.ge


_RANGE = (_Bound("minimum", "exclusiveMinimum", operator.ge), _Bound("maximum", "exclusiveMaximum", operator.le))
_BOUNDS = {
    "integer": _RANGE,
    "number": _RANGE,
    "string": (_Bound("minLength", "", operator.ge), _Bound("maxLength", "", operator.le)),
    "array": (_Bound("minItems", "", operator.ge), _Bound("maxItems", "", operator.le)),
    "object": (_Bound("minProperties", "", operator.ge), _Bound("maxProperties", "", operator.le)),
}
# The proof does not reason about these keywords, so they pass only if they have not changed. The keywords of one group
# depend on each other, and are compared together.
_ALWAYS_OPAQUE = (("not",), ("if", "then", "else"))
_OPAQUE: dict[str, tuple[tuple[str, ...], ...]] = {
    "string": (("pattern",), ("format",), ("contentEncoding", "contentMediaType")),
    "array": (("contains", "minContains", "maxContains"), ("uniqueItems",)),
    "object": (("propertyNames",), ("dependentRequired",), ("dependentSchemas",), ("dependencies",)),
}
# What these mean depends on the keywords around them, so they pass only if their whole subschema has not changed.
_CONTEXT_DEPENDENT = ("unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef")
# In a path, this index stands for all the items that have no schema of their own position.
_ANY_ITEM = -1


@dataclass(frozen=True)
class Gap:
    """A place where the wide schema refuses, or may refuse, a value that the narrow one accepts."""

    place: Place
    # The values that are refused or, if the gap is not certain, why the proof failed. Three words are about the
    # property itself: `required` (only the wide schema requires it), `name` (the wide schema forbids it) and `field`
    # (a result no longer declares it).
    what: str
    certain: bool = True

    @property
    def path(self) -> str:
        return path_text(self.place).replace(f"[{_ANY_ITEM}]", "[]")


class SubsetProof:
    """One comparison of two schemas.

    For arguments, `narrow` is the old schema: all that callers could send must still be taken. With `result`, it is the
    new one: all that the skill can return must be what was promised, except that callers ignore unknown fields.
    """

    def __init__(self, narrow: ComparableSchema, wide: ComparableSchema, result: bool = False) -> None:
        self._narrow, self._wide, self._result = narrow, wide, result
        # The pairs of subschemas that are proved or being proved, in the order in which they were begun. A recursive
        # schema meets its own pair again, and may then assume it.
        self._assumed: dict[tuple[int, ...], None] = {}
        self._failed: dict[tuple[int, ...], list[Gap]] = {}
        # Whether the proof is inside one of several options of the wide schema, where no default is filled in.
        self._in_choice = False

    def gaps(self, narrow: list[Any], wide: list[Any]) -> list[Gap]:
        """Each list holds schemas that all apply to the value."""
        if self._narrow.draft != self._wide.draft or self._wide.draft in ("draft-03", "draft-04"):
            return [Gap((), "its $schema has changed, or is older than draft-06", certain=False)]
        return list(dict.fromkeys(gap for one in wide for gap in self._prove(narrow, one, ())))

    def _prove(self, narrow: list[Any], wide: Any, place: Place) -> list[Gap]:
        """The gaps between one pair of subschemas. The answer is remembered, since references share subschemas."""
        pair = (self._in_choice, id(wide), *(id(one) for one in narrow if one is not None))
        if wide is None or wide is True or pair in self._assumed:
            return []
        if pair not in self._failed:
            assumed_before = len(self._assumed)
            self._assumed[pair] = None
            try:
                cases = [(parts, kind) for parts in self._narrow.alternatives(narrow) for kind in shapes.kinds(parts)]
                gaps = [gap for parts, kind in cases for gap in self._case_gaps(parts, kind, wide)]
            except (UndecidedError, RecursionError) as error:
                gaps = [Gap((), str(error), certain=False)]
            if not gaps:
                return []
            # The assumption was false, so forget it and every proof that may have relied on it.
            while len(self._assumed) > assumed_before:
                self._assumed.popitem()
            self._failed[pair] = sorted(dict.fromkeys(gaps), key=lambda gap: not gap.certain)[: limits.ISSUES]
        # The methods below give places relative to the pair, because the same pair can turn up at several places.
        return [replace(gap, place=(*place, *gap.place)) for gap in self._failed[pair]]

    def _case_gaps(self, parts: Parts, kind: str, wide: Any) -> Iterator[Gap]:
        """Compares the values of one kind, in one alternative of the narrow schema, with `wide`."""
        self._wide.count_step()
        if (values := self._narrow.values(parts, kind)) is not None:
            if lost := [value for value in values if not self._wide.accepts(wide, value)]:
                yield Gap((), quote(lost).removeprefix("[").removesuffix("]"))
            return
        if wide is False:
            yield Gap((), "any value")
        if not isinstance(wide, dict):
            return
        wide = self._wide.effective(wide)
        if kind not in shapes.kinds([wide]):
            yield Gap((), "a number with a fraction" if kind == "number" else f"a value of type {kind}")
        elif (allowed := shapes.listed(wide)) is not None:
            # A short range of integers could lie wholly within the list.
            yield Gap((), f"values other than {quote(allowed)}", certain=kind != "integer")
        else:
            yield from self._combinator_gaps(parts, kind, wide)
            yield from _bound_gaps(parts, kind, wide)
            yield from _multiple_gaps(parts, kind, wide)
            yield from self._opaque_gaps(parts, kind, wide)
            if kind == "array":
                yield from self._item_gaps(parts, wide)
            elif kind == "object":
                yield from self._required_gaps(parts, wide)
                yield from self._property_gaps(parts, wide)
                yield from self._undeclared_property_gaps(parts, wide)

    def _combinator_gaps(self, parts: Parts, kind: str, wide: Schema) -> Iterator[Gap]:
        for one in self._wide.conjuncts(wide):
            yield from self._case_gaps(parts, kind, one)
        for keyword in ("anyOf", "oneOf"):
            if keyword in wide:
                yield from self._choice_gaps(parts, kind, wide, keyword)

    def _choice_gaps(self, parts: Parts, kind: str, wide: Schema, keyword: str) -> Iterator[Gap]:
        options = wide[keyword]
        # If every option is ruled out, the first one serves to say why.
        candidates = [option for option in options if not self._disjoint(parts, kind, option)] or options[:1]
        was_in_choice = self._in_choice
        if len(tree.without_null(options)) > 1:
            self._in_choice = True
        try:
            gaps_by_option = [list(self._case_gaps(parts, kind, option)) for option in candidates]
        finally:
            self._in_choice = was_in_choice
        if len(candidates) == 1:
            yield from gaps_by_option[0]
            return
        # For `oneOf` it is not enough that one option accepts the whole case, since a second might accept some of it.
        covered = keyword == "anyOf" and [] in gaps_by_option
        if not covered and not self._unchanged(parts, wide, (keyword,)):
            yield Gap((), f"the options of its {keyword} overlap", certain=False)

    def _disjoint(self, parts: Parts, kind: str, option: Any) -> bool:
        """Whether the option accepts no value of this case, because it wants another kind or another tag."""
        names = self._always_given(parts) if kind == "object" else ()
        return all(
            kind not in shapes.kinds(other) or any(self._tags_differ(parts, other, name) for name in names)
            for other in self._wide.alternatives([option])
        )

    def _tags_differ(self, parts: Parts, other: Parts, name: str) -> bool:
        """Whether the property is a tag (a `const` or an `enum`) in `parts`, and `other` refuses all its values."""
        for schema in _children(parts, name):
            if schema is not False and (tags := shapes.listed(schema)):
                wanted = [part["properties"][name] for part in other if name in part.get("properties", ())]
                return not any(all(self._wide.accepts(one, tag) for one in wanted) for tag in tags)
        return False

    def _unchanged(self, parts: Parts, wide: Schema, keywords: tuple[str, ...]) -> bool:
        """Whether some part has these keywords exactly as `wide` has them."""
        wanted = self._wide.outline({key: wide[key] for key in keywords if key in wide})
        return any(self._narrow.outline({key: one[key] for key in keywords if key in one}) == wanted for one in parts)

    def _opaque_gaps(self, parts: Parts, kind: str, wide: Schema) -> Iterator[Gap]:
        for group in (*_ALWAYS_OPAQUE, *_OPAQUE.get(kind, ())):
            # `uniqueItems: false` demands nothing.
            used = [key for key in group if key in wide and (key, wide[key]) != ("uniqueItems", False)]
            if not used or self._unchanged(parts, wide, group):
                continue
            key = used[0]
            # Only a simple keyword that is new, such as a first `pattern`, is sure to refuse something.
            simple = kind != "object" and len(group) == 1 and key != "not"
            if simple and not any(key in part for part in parts):
                yield Gap((), f"values that break {key} {quote(wide[key])}")
            else:
                yield Gap((), f"its {key} has changed", certain=False)
        for key in _CONTEXT_DEPENDENT:
            if key in wide and not any(self._narrow.outline(part) == self._wide.outline(wide) for part in parts):
                yield Gap((), f"it has changed beside {key}", certain=False)

    def _item_gaps(self, parts: Parts, wide: Schema) -> Iterator[Gap]:
        positions = tree.tuple_length((*parts, wide))
        for index in range(positions + 1):
            step = index if index < positions else _ANY_ITEM
            yield from self._prove(_children(parts, index), tree.child(wide, index), (step,))

    def _always_given(self, parts: Parts) -> list[str]:
        """The properties that a caller must send. A required one that has a default may be left out."""
        return [name for name in tree.required(parts) if self._narrow.default(parts, name) is None]

    def _required_gaps(self, parts: Parts, wide: Schema) -> Iterator[Gap]:
        """What `wide` requires must always be given, or have a default that is sure to be filled in."""
        given = self._always_given(parts)
        for name in wide.get("required", ()):
            if name in given:
                continue
            default = self._wide.default([wide], name)
            if default is None:
                removed = self._result and name not in tree.names(parts)
                yield Gap((name,), "field" if removed else "required")
            elif self._in_choice or not self._default_applies(parts, name, default):
                yield Gap((name,), "it is required, and its default may not apply", certain=False)

    def _default_applies(self, parts: Parts, name: str, default: bytes) -> bool:
        """Whether the default of a required property is sure to be filled in when the property is left out."""
        if name in tree.required(parts) and self._narrow.default(parts, name) == default:
            return True
        # `defaults.py` leaves out a default that clashes with another rule, and a null where null is not allowed.
        return not self._wide.has_cross_property_rules and default != b"null"

    def _property_gaps(self, parts: Parts, wide: Schema) -> Iterator[Gap]:
        """Compares the properties that `wide` declares."""
        known, declared = tree.names(parts), wide.get("properties", {})
        if self._wide.has_cross_property_rules:
            for name in known:
                if not isinstance(declared.get(name), dict):
                    continue
                if self._narrow.default(parts, name) not in (None, self._wide.default([wide], name)):
                    yield Gap((name,), "its default has changed, and another rule may rest on it", certain=False)
        for name, schema in declared.items():
            gaps = self._prove(_children(parts, name), schema, (name,))
            if name in known:
                yield from gaps
            elif self._result:
                yield Gap((name,), "field")
            # A new property that is required and has no default has been reported by `_required_gaps`.
            elif gaps and (name not in wide.get("required", ()) or self._wide.default([wide], name)):
                yield Gap((name,), "it is new, in an object that took any name with any value", certain=False)

    def _undeclared_property_gaps(self, parts: Parts, wide: Schema) -> Iterator[Gap]:
        """Compares the properties that `wide` leaves to `patternProperties` and `additionalProperties`."""
        patterns, additional = wide.get("patternProperties", {}), wide.get("additionalProperties", True)
        restricts = any(one is not True for one in patterns.values())
        if restricts and not self._unchanged(parts, wide, ("patternProperties",)):
            yield Gap((), "its patternProperties have changed", certain=False)
        if additional is True or (self._result and additional is False):
            return
        for name in tree.names(parts):
            if name in wide.get("properties", {}):
                continue
            gaps = self._prove(_children(parts, name), additional, (name,))
            if gaps and additional is False:
                # One of the patterns might still admit the name.
                yield Gap((name,), "name", certain=not patterns)
            else:
                yield from gaps
        # A part with a pattern that `wide` lacks admits names that its own `additionalProperties` says nothing about.
        comparable = [part for part in parts if part.get("patternProperties", {}).keys() <= patterns.keys()]
        if self._prove([part.get("additionalProperties") for part in comparable], additional, ()):
            yield Gap((), "other names than those listed, with the same values")


def _children(parts: Parts, step: str | int) -> list[Any]:
    """The subschemas that restrict one property or item."""
    return [child for part in parts if (child := tree.child(part, step)) not in (None, True)]


def _limits_of(parts: Parts, kind: str, bound: _Bound) -> Iterator[tuple[Any, bool]]:
    """Each limit that the parts set on one side, and whether the limit itself is excluded."""
    for part in parts:
        if bound.inclusive in part:
            yield part[bound.inclusive], False
        if bound.exclusive in part:
            limit = part[bound.exclusive]
            if kind != "integer":
                yield limit, True
            # Among integers, "more than 2.5" is "at least 3".
            elif bound.is_lower:
                yield math.floor(limit) + 1, False
            else:
                yield math.ceil(limit) - 1, False
    if bound.is_lower and not bound.exclusive:
        # No length or count is negative.
        yield 0, False


def _bound_gaps(parts: Parts, kind: str, wide: Schema) -> Iterator[Gap]:
    for bound in _BOUNDS.get(kind, ()):
        narrow_limits = list(_limits_of(parts, kind, bound))
        for key in (bound.inclusive, bound.exclusive):
            if key not in wide:
                continue
            # An equal limit is not enough where the narrow schema includes it and the wide one excludes it.
            implied = any(
                bound.as_strict(limit, wide[key]) and (limit != wide[key] or excluded or key == bound.inclusive)
                for limit, excluded in narrow_limits
            )
            if not implied:
                yield Gap((), f"values that break {key} {wide[key]}")


def _multiple_gaps(parts: Parts, kind: str, wide: Schema) -> Iterator[Gap]:
    if "multipleOf" not in wide or kind not in ("integer", "number"):
        return
    factors = [part["multipleOf"] for part in parts if "multipleOf" in part]
    if kind == "integer":
        factors.append(1)
    # As decimal fractions, because in floating point 0.3 is not a multiple of 0.1.
    if not any(Fraction(str(factor)) % Fraction(str(wide["multipleOf"])) == 0 for factor in factors):
        yield Gap((), f"values that are no multiple of {wide['multipleOf']}")
