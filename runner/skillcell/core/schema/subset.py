"""Whether one schema accepts all that another does. It finds no gap only where it can prove that there is none."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from skillcell import limits
from skillcell.contract.errors import path_text, quote
from skillcell.contract.manifest import Schema
from skillcell.core.schema import shapes, tree
from skillcell.core.schema.shapes import Parts, Shapes, UndecidedError

Place = tuple[str | int, ...]
# By kind of value: each bound, its exclusive form, and which way is stricter.
_RANGE = (("minimum", "exclusiveMinimum", operator.ge), ("maximum", "exclusiveMaximum", operator.le))
_BOUNDS: dict[str, tuple[tuple[str, str, Callable[[Any, Any], bool]], ...]] = {
    "integer": _RANGE,
    "number": _RANGE,
    **{
        kind: ((f"min{noun}", "", operator.ge), (f"max{noun}", "", operator.le))
        for kind, noun in (("string", "Length"), ("array", "Items"), ("object", "Properties"))
    },
}
# These pass only if they have not changed. Those in one group depend on each other.
_ALWAYS_OPAQUE = (("not",), ("if", "then", "else"))
_OPAQUE: dict[str, tuple[tuple[str, ...], ...]] = {
    "string": (("pattern",), ("format",), ("contentEncoding", "contentMediaType")),
    "array": (("contains", "minContains", "maxContains"), ("uniqueItems",)),
    "object": (("propertyNames",), ("dependentRequired",), ("dependentSchemas",), ("dependencies",)),
}
# These depend on all that stands beside them.
_ENTANGLED = ("unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef")


@dataclass(frozen=True)
class Gap:
    place: Place
    # What the wider schema should allow and does not; or `required`, `name` or `field`, about the place itself.
    what: str
    certain: bool = True

    @property
    def path(self) -> str:
        return path_text(self.place).replace("[-1]", "[]")


class Comparison:
    """For a result, `narrow` is the new schema, and whoever reads it passes over fields that they do not know."""

    def __init__(self, narrow: Shapes, wide: Shapes, result: bool = False) -> None:
        self._narrow, self._wide, self._result = narrow, wide, result
        # Pairs that hold, or are taken to while they are being proved; and the gaps of those that do not.
        self._held: dict[tuple[int, ...], None] = {}
        self._failed: dict[tuple[int, ...], list[Gap]] = {}
        # Within one of several options, no default is filled in.
        self._options = 0

    def gaps(self, narrow: list[Any], wide: list[Any]) -> list[Gap]:
        if self._narrow.draft != self._wide.draft or self._wide.draft in ("draft-03", "draft-04"):
            return [Gap((), "its $schema has changed, or is older than draft-06", certain=False)]
        return list(dict.fromkeys(gap for one in wide for gap in self._within(narrow, one, ())))

    def _within(self, narrow: list[Any], wide: Any, place: Place) -> list[Gap]:
        pair = (bool(self._options), id(wide), *(id(one) for one in narrow if one is not None))
        if wide is None or wide is True or pair in self._held:
            return []
        if pair not in self._failed:
            assumed, self._held[pair] = len(self._held), None
            try:
                cases = [(parts, kind) for parts in self._narrow.alternatives(narrow) for kind in shapes.kinds(parts)]
                gaps = [gap for parts, kind in cases for gap in self._case(parts, kind, wide, ())]
            except (UndecidedError, RecursionError) as error:
                gaps = [Gap((), str(error), certain=False)]
            if not gaps:
                return []
            # What was proved meanwhile may rest on this pair.
            while len(self._held) > assumed:
                self._held.popitem()
            self._failed[pair] = sorted(dict.fromkeys(gaps), key=lambda gap: not gap.certain)[: limits.ISSUES]
        return [replace(gap, place=(*place, *gap.place)) for gap in self._failed[pair]]

    def _case(self, parts: Parts, kind: str, wide: Any, place: Place) -> Iterator[Gap]:
        """The values of one kind in one alternative."""
        self._wide.spend()
        if (values := self._narrow.values(parts, kind)) is not None:
            if lost := [value for value in values if not self._wide.accepts(wide, value)]:
                yield Gap(place, quote(lost)[1:].removesuffix("]"))
        elif wide is False:
            yield Gap(place, "any value")
        elif isinstance(wide, dict):
            wide = self._wide.own(wide)
            if kind not in shapes.kinds([wide]):
                yield Gap(place, "a number with a fraction" if kind == "number" else f"a value of type {kind}")
            elif (few := shapes.listed(wide)) is not None:
                yield Gap(place, f"values other than {quote(few)}", certain=kind != "integer")
            else:
                yield from self._combined(parts, kind, wide, place)
                yield from _bounds(parts, kind, wide, place)
                yield from self._unchanged(parts, kind, wide, place)
                if kind in ("array", "object"):
                    yield from (self._items if kind == "array" else self._names)(parts, wide, place)

    def _combined(self, parts: Parts, kind: str, wide: Schema, place: Place) -> Iterator[Gap]:
        for one in (*([self._wide.target(wide)] if "$ref" in wide else []), *wide.get("allOf", ())):
            yield from self._case(parts, kind, one, place)
        for keyword in (keyword for keyword in ("anyOf", "oneOf") if keyword in wide):
            near = [option for option in wide[keyword] if not self._apart(parts, kind, option)]
            several = sum(option != {"type": "null"} for option in wide[keyword]) > 1
            self._options += several
            try:
                gaps = [list(self._case(parts, kind, option, place)) for option in near or wide[keyword][:1]]
            finally:
                self._options -= several
            if len(gaps) == 1:
                yield from gaps[0]
            elif not ((keyword == "anyOf" and [] in gaps) or self._kept(parts, wide, (keyword,))):
                yield Gap(place, f"the options of its {keyword} overlap", certain=False)

    def _apart(self, parts: Parts, kind: str, option: Any) -> bool:
        """Whether the option accepts none of these values: they are of another kind, or have another tag."""

        def tagged_otherwise(other: Parts, name: str) -> bool:
            tags = next(filter(None, (shapes.listed(one) for one in _children(parts, name) if one is not False)), None)
            wanted = [part["properties"][name] for part in other if name in part.get("properties", ())]
            return bool(tags) and not any(all(self._wide.accepts(one, tag) for one in wanted) for tag in tags or ())

        names = self._always_given(parts) if kind == "object" else ()
        return all(
            kind not in shapes.kinds(other) or any(tagged_otherwise(other, name) for name in names)
            for other in self._wide.alternatives([option])
        )

    def _kept(self, parts: Parts, wide: Schema, keywords: tuple[str, ...]) -> bool:
        wanted = self._wide.outline({key: wide[key] for key in keywords if key in wide})
        return any(self._narrow.outline({key: one[key] for key in keywords if key in one}) == wanted for one in parts)

    def _unchanged(self, parts: Parts, kind: str, wide: Schema, place: Place) -> Iterator[Gap]:
        for group in (*_ALWAYS_OPAQUE, *_OPAQUE.get(kind, ())):
            key = next((key for key in group if key in wide and (key, wide[key]) != ("uniqueItems", False)), "")
            if key and not self._kept(parts, wide, group):
                if kind == "object" or len(group) > 1 or key == "not" or any(key in part for part in parts):
                    yield Gap(place, f"its {key} has changed", certain=False)
                else:
                    yield Gap(place, f"values that break {key} {quote(wide[key])}")
        for key in (key for key in _ENTANGLED if key in wide):
            if not any(self._narrow.outline(part) == self._wide.outline(wide) for part in parts):
                yield Gap(place, f"it has changed beside {key}", certain=False)

    def _items(self, parts: Parts, wide: Schema, place: Place) -> Iterator[Gap]:
        listed = (part.get(key) for part in (*parts, wide) for key in ("prefixItems", "items"))
        fixed = max((len(one) for one in listed if isinstance(one, list)), default=0)
        for index in range(fixed + 1):
            below = (*place, index if index < fixed else -1)
            yield from self._within(_children(parts, index), tree.child(wide, index), below)

    def _always_given(self, parts: Parts) -> list[str]:
        return [name for name in tree.required(parts) if self._narrow.default(parts, name) is None]

    def _names(self, parts: Parts, wide: Schema, place: Place) -> Iterator[Gap]:
        known, declared, given = tree.names(parts), wide.get("properties", {}), self._always_given(parts)
        for name in (name for name in wide.get("required", ()) if name not in given):
            if (default := self._wide.default([wide], name)) is None:
                yield Gap((*place, name), "required" if name in known or not self._result else "field")
            elif self._options or not self._stands_in(parts, name, default):
                yield Gap((*place, name), "it is required, and its default may not apply", certain=False)
        for name in (name for name in known if self._wide.ruled and isinstance(declared.get(name), dict)):
            if self._narrow.default(parts, name) not in (None, self._wide.default([wide], name)):
                yield Gap((*place, name), "its default has changed, and another rule may rest on it", certain=False)
        for name, schema in declared.items():
            gaps = self._within(_children(parts, name), schema, (*place, name))
            if name in known:
                yield from gaps
            elif self._result:
                yield Gap((*place, name), "field")
            elif gaps and (name not in wide.get("required", ()) or self._wide.default([wide], name)):
                yield Gap((*place, name), "it is new, in an object that took any name with any value", certain=False)
        patterns, rest = wide.get("patternProperties", {}), wide.get("additionalProperties", True)
        if any(one is not True for one in patterns.values()) and not self._kept(parts, wide, ("patternProperties",)):
            yield Gap(place, "its patternProperties have changed", certain=False)
        if rest is True or (self._result and rest is False):
            return
        for name in (name for name in known if name not in declared):
            gaps = self._within(_children(parts, name), rest, (*place, name))
            yield from [Gap((*place, name), "name", certain=not patterns)] if gaps and rest is False else gaps
        alike = [part for part in parts if part.get("patternProperties", {}).keys() <= patterns.keys()]
        if self._within([part.get("additionalProperties") for part in alike], rest, place):
            yield Gap(place, "other names than those listed, with the same values")

    def _stands_in(self, parts: Parts, name: str, default: bytes) -> bool:
        """Whether a required name's default is sure to be taken when the name is left out."""
        unchanged = name in tree.required(parts) and self._narrow.default(parts, name) == default
        return unchanged or not (self._wide.ruled or default == b"null")


def _children(parts: Parts, step: str | int) -> list[Any]:
    return [child for part in parts if (child := tree.child(part, step)) not in (None, True)]


def _bounds(parts: Parts, kind: str, wide: Schema, place: Place) -> Iterator[Gap]:
    for inclusive, exclusive, stricter in _BOUNDS.get(kind, ()):
        low = stricter is operator.ge
        have = [(part[key], key == exclusive) for part in parts for key in (inclusive, exclusive) if key in part]
        if kind == "integer":
            # The nearest whole number inside.
            have = [((int(b // 1) + 1 if low else -int(-b // 1) - 1) if out else b, False) for b, out in have]
        have += [(0, False)] * (low and not exclusive)
        for key in (key for key in (inclusive, exclusive) if key in wide):
            if not any(stricter(b, wide[key]) and (b != wide[key] or out or key == inclusive) for b, out in have):
                yield Gap(place, f"values that break {key} {wide[key]}")
    if "multipleOf" in wide and kind in ("integer", "number"):
        steps = [part["multipleOf"] for part in parts if "multipleOf" in part] + [1] * (kind == "integer")
        if all(Fraction(str(step)) % Fraction(str(wide["multipleOf"])) for step in steps):
            yield Gap(place, f"values that are no multiple of {wide['multipleOf']}")
