"""Fills in a schema's defaults, and gives 3.0 as 3 where an integer is asked for."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from skillcell.contract.manifest import Schema
from skillcell.core.schema import tree
from skillcell.core.schema.checker import Checker

# One default of a schema, and a choice among them.
Slot = tuple["Filler", str]
Wanted = Callable[[Slot], bool]


class Filler:
    """One for each set of schema parts, made as values reach it."""

    def __init__(self, checker: Checker, parts: list[Schema], made: dict[tuple[int, ...], "Filler"]) -> None:
        self._checker, self._parts, self._made = checker, parts, made
        self._children: dict[str | int, Filler] = {}
        self._names = set(tree.names(parts))
        self._positions = max(
            (len(p[k]) for p in parts for k in ("prefixItems", "items") if isinstance(p.get(k), list)), default=0
        )
        kinds = tree.types(parts)
        self._whole = "integer" in kinds and "number" not in kinds

    def _below(self, step: str | int) -> "Filler":
        # Unknown names share one child, and so do the items of a list.
        key = min(step, self._positions) if isinstance(step, int) else step if step in self._names else "\0"
        if key not in self._children:
            parts = self._checker.tree.below(self._parts, key)
            same = tuple(map(id, parts))
            self._children[key] = self._made.get(same) or self._made.setdefault(
                same, Filler(self._checker, parts, self._made)
            )
        return self._children[key]

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name in tree.names(self._parts):
            parts = self._checker.tree.below(self._parts, name)
            default = tree.keyword(parts, "default", found)
            # `default: null` where null is not allowed is a common way to say that there is none.
            if default is not found and (default is not None or self._checker.compiled.fits(parts[0], None)):
                found[name] = default
        return found

    def fill(self, value: Any, wanted: Wanted = lambda _: True, taken: set[Slot] | None = None) -> Any:
        """A default is filled like a given value. Inside one, no container repeats: schemas can be cyclic."""
        if not self._parts:
            return value
        if isinstance(value, dict):
            filled = {name: self._below(name).fill(item, wanted, taken) for name, item in value.items()}
            for name, default in self._defaults.items():
                if name in value or not wanted(slot := (self._below(name), name)):
                    continue
                if not isinstance(default, dict | list):
                    filled[name] = slot[0].fill(default)
                elif slot not in (inside := set() if taken is None else taken):
                    inside.add(slot)
                    filled[name] = slot[0].fill(default, wanted, inside)
            return filled
        if isinstance(value, list):
            return [self._below(index).fill(item, wanted, taken) for index, item in enumerate(value)]
        return (
            int(value)
            if self._whole and isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
            else value
        )


def fill_what_fits(filler: Filler, value: Any, accepts: Callable[[Any], bool]) -> Any:
    """A default can clash with what was given, as under oneOf. That one stays out, and the others go in."""
    slots: dict[Slot, bool] = {}
    filler.fill(value, lambda slot: slots.setdefault(slot, True))
    kept: set[Slot] = set()
    for slot in slots:
        if accepts(filler.fill(value, (kept | {slot}).__contains__)):
            kept.add(slot)
    return filler.fill(value, kept.__contains__)


def broken(checker: Checker) -> Iterator[tuple[list[str | int], Any]]:
    """Each default that its own schema refuses, with its place."""
    waiting: list[list[str | int]] = [[]]
    seen: set[int] = set()
    while waiting:
        path = waiting.pop()
        parts = checker.tree.at(path, maybe=True)
        fresh = [part for part in parts if id(part) not in seen]
        seen.update(map(id, fresh))
        for part in fresh:
            if part.get("default") is not None and not checker.compiled.fits(part, part["default"]):
                yield path, part["default"]
        if fresh:
            # A default that a $ref brings must also meet what stands beside the $ref.
            always = checker.tree.at(path)
            default = tree.keyword(always, "default")
            if default is not None and not all(checker.compiled.fits(part, default) for part in always):
                yield path, default
            waiting += [[*path, name] for name in tree.names(parts)] + [[*path, 0]]
