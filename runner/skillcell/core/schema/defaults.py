"""Fills in a schema's defaults, and gives 3.0 as 3 where an integer is asked for."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.manifest import Schema
from skillcell.core.schema import tree
from skillcell.core.schema.checker import SchemaChecker
from skillcell.core.schema.lazy import LazyProperty

# Identifies one default in a schema, by the filler of its property and the name of that property.
DefaultId = tuple["DefaultFiller", str]

# Stands for every property name that the schema does not declare.
_UNDECLARED = "\0"
_NO_DEFAULT = object()
# Beyond this, a float may not be the integer that the caller wrote.
_EXACT_FLOATS = 2**53


class _Filling:
    """One pass over a value. It counts what the defaults add, so that too much is refused before it is built."""

    def __init__(self, wanted: Callable[[DefaultId], bool]) -> None:
        self.wanted = wanted
        self._added_bytes = 0

    def add(self, size: int) -> None:
        self._added_bytes += size
        if self._added_bytes > limits.REQUEST_BYTES:
            megabytes = limits.REQUEST_BYTES // limits.MB
            message = f"The arguments are larger than {megabytes} MB once their schema's defaults are filled in."
            raise SkillcellError("too_large", message, "Send fewer items in each call, or pass them as a file.")


class DefaultFiller:
    """Fills in the defaults of the values that one list of parts describes.

    The fillers of properties and items are made when a value first reaches them. `shared` holds them all by the ids of
    their parts, so that a recursive schema needs only a finite number.
    """

    def __init__(
        self, checker: SchemaChecker, parts: list[Schema], shared: dict[tuple[int, ...], "DefaultFiller"]
    ) -> None:
        self._checker, self._parts, self._shared = checker, parts, shared
        self._children: dict[str | int, DefaultFiller] = {}
        self._names = set(tree.names(parts))
        self._tuple_length = tree.tuple_length(parts)
        types = tree.types(parts)
        self._wants_integer = "integer" in types and "number" not in types

    def _child(self, step: str | int) -> "DefaultFiller":
        # Undeclared names share one child, and so do the items of a list, so that callers cannot grow the cache.
        if isinstance(step, int):
            step = min(step, self._tuple_length)
        elif step not in self._names:
            step = _UNDECLARED
        if step not in self._children:
            parts = self._checker.tree.below(self._parts, step)
            filler = DefaultFiller(self._checker, parts, self._shared)
            self._children[step] = self._shared.setdefault(tuple(map(id, parts)), filler)
        return self._children[step]

    @LazyProperty
    def _defaults(self) -> dict[str, tuple[Any, int]]:
        """Each default, and the bytes that it adds to an object's JSON."""
        found: dict[str, tuple[Any, int]] = {}
        for name in tree.names(self._parts):
            parts = self._checker.tree.below(self._parts, name)
            default = tree.keyword(parts, "default", _NO_DEFAULT)
            if default is _NO_DEFAULT:
                continue
            # `default: null` where null is not allowed is a common way to say that there is none.
            if default is not None or self._checker.compiled.fits(parts[0], None):
                found[name] = default, len(to_json({name: default})) - 1
        return found

    def fill(self, value: Any, wanted: Callable[[DefaultId], bool] = lambda _: True) -> Any:
        """The value with each missing default that `wanted` approves. The given value is not changed."""
        return self._fill(value, _Filling(wanted), None)

    def _fill(self, value: Any, filling: _Filling, expanded: set[DefaultId] | None) -> Any:
        """A default that is an object or an array gets the defaults inside it too.

        In a recursive schema that would never end, so `expanded` holds those that the outermost such default has used,
        and none is used twice.
        """
        if not self._parts:
            return value
        if isinstance(value, dict):
            filled = {name: self._child(name)._fill(item, filling, expanded) for name, item in value.items()}
            for name, (default, size) in self._defaults.items():
                if name in value:
                    continue
                child = self._child(name)
                if not filling.wanted((child, name)):
                    continue
                used = expanded
                if isinstance(default, dict | list):
                    used = set() if expanded is None else expanded
                    if (child, name) in used:
                        continue
                    used.add((child, name))
                filling.add(size)
                filled[name] = child._fill(default, filling, used)
            return filled
        if isinstance(value, list):
            return [self._child(index)._fill(item, filling, expanded) for index, item in enumerate(value)]
        if self._wants_integer and isinstance(value, float) and value.is_integer() and abs(value) <= _EXACT_FLOATS:
            return int(value)
        return value


def fill_what_fits(filler: DefaultFiller, value: Any, accepts: Callable[[Any], bool]) -> Any:
    """Adds the defaults one by one, and leaves out any that makes the value invalid, as can happen under `oneOf`."""
    missing: list[DefaultId] = []

    def record(default: DefaultId) -> bool:
        missing.append(default)
        return True

    filler.fill(value, record)
    kept: set[DefaultId] = set()
    for default in dict.fromkeys(missing):
        kept.add(default)
        if not accepts(filler.fill(value, lambda one: one in kept)):
            kept.remove(default)
    return filler.fill(value, lambda one: one in kept)


def broken(checker: SchemaChecker) -> Iterator[tuple[list[str | int], Any]]:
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
            # A default that comes through a `$ref` must also meet the keywords next to that `$ref`.
            always = checker.tree.at(path)
            default = tree.keyword(always, "default")
            if default is not None and not all(checker.compiled.fits(part, default) for part in always):
                yield path, default
            waiting += [[*path, name] for name in tree.names(parts)] + [[*path, 0]]
