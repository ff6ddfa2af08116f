"""Which sensitive arguments a new release would let into the log."""

from collections.abc import Iterator

from skillcell import limits
from skillcell.contract.errors import path_text
from skillcell.contract.manifest import Manifest, Schema
from skillcell.core.schema import tree
from skillcell.core.schema.contracts import arguments_of
from skillcell.core.schema.tree import Tree

# They reach names and places that cannot be listed.
_LOOSE = ("patternProperties", "unevaluatedProperties", "unevaluatedItems")


def unmarked(old: Manifest, new: Manifest) -> list[str]:
    """The arguments that are still taken, and no longer marked as sensitive."""
    before, after, closure = Tree(old.parameters), Tree(new.parameters), arguments_of(new).closure
    found: list[str] = []
    root: tuple[str | int, ...] = ()
    # A place, its parts before and after, and those that now apply to every value there.
    waiting = [(root, before.at((), maybe=True), after.at((), maybe=True), [*after.at(()), closure])]
    seen: set[tuple[int, ...]] = set()
    while waiting and len(seen) < limits.COMPARISON_STEPS:
        path, was, now, sure = waiting.pop()
        if after.sensitive(now) or (pair := tuple(map(id, (*was, *now)))) in seen:
            continue
        seen.add(pair)
        if before.sensitive(was):
            found.append(path_text(path) or "args")
            continue
        loose = _loosely_marked(before, was)
        if loose - _loosely_marked(after, now):
            found.append(path_text((*path, "*")))
        for step in _steps([*was, *now]):
            if any(tree.child(part, step) is False for part in sure):
                continue
            inner, kept = before.below(was, step, maybe=True), after.below(now, step, maybe=True)
            if any(map(before.holds_mark, inner)):
                waiting.append(((*path, step), inner, kept, after.below(sure, step)))
            elif (
                not inner and kept and not after.sensitive(kept) and any(key != "patternProperties" for key, _ in loose)
            ):
                # It was among the unevaluated ones, and now has a schema of its own.
                found.append(path_text((*path, step)))
    return sorted(set(found)) + ["(the schema is too large to tell)"] * bool(waiting)


def _steps(parts: list[Schema]) -> Iterator[str | int]:
    """Every name and place that the parts know, and one of each that they do not."""
    tuples = [one for part in parts for key in ("prefixItems", "items") if isinstance(one := part.get(key), list)]
    yield from range(max(map(len, tuples), default=0) + 1)
    names, other = tree.names(parts), "*"
    while other in names:
        other += "*"
    yield from (*names, other)


def _loosely_marked(schema: Tree, parts: list[Schema]) -> set[tuple[str, object]]:
    """Each such keyword that leads to a mark, with its pattern and the names on the way."""
    found: set[tuple[str, object]] = set()
    for part in parts:
        for keyword in part.keys() & _LOOSE:
            for pattern, inner in (tree.inner(keyword, part[keyword]) or {}).items():
                found |= {(keyword, (pattern, place)) for place in _marks(schema, inner)}
    return found


def _marks(schema: Tree, start: object) -> Iterator[str]:
    waiting, seen = [("", start)], set()
    while waiting:
        above, one = waiting.pop()
        if schema.holds_mark(one) and id(one) not in seen:
            seen.add(id(one))
            for place, part in tree.walk(one, above):
                yield from [place] * schema.sensitive([part])
                waiting.append((place, schema.resolve(part.get("$ref"))))
