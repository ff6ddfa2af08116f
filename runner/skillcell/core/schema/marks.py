"""Finds the arguments that a new release no longer marks as sensitive, and so would let into the audit log."""

from collections.abc import Iterator

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract.errors import path_text
from skillcell.contract.manifest import Manifest, Schema
from skillcell.core.schema import tree
from skillcell.core.schema.contracts import arguments_of
from skillcell.core.schema.tree import Place, Tree

# These keywords apply to names and indexes that cannot be listed, so the marks under them are compared as sets.
_OPEN_ENDED = ("patternProperties", "unevaluatedProperties", "unevaluatedItems")


def unmarked(old: Manifest, new: Manifest) -> list[str]:
    """The paths of the arguments that are still taken, and no longer marked as sensitive."""
    if b'"writeOnly":true' not in to_json(old.parameters):
        return []
    before, after = Tree(old.parameters), Tree(new.parameters)
    found: list[str] = []
    # Both schemas are walked together. Each entry has a path, the parts that may apply there in the old schema and in
    # the new one, and the parts of the new one that always apply there.
    waiting: list[tuple[Place, list[Schema], list[Schema], list[Schema]]] = [
        ((), before.at((), maybe=True), after.at((), maybe=True), [*after.at(()), arguments_of(new).top_level])
    ]
    seen: set[tuple[int, ...]] = set()
    while waiting and len(seen) < limits.COMPARISON_STEPS:
        path, old_parts, new_parts, binding_parts = waiting.pop()
        pair = tuple(map(id, (*old_parts, *new_parts)))
        if after.sensitive(new_parts) or pair in seen:
            continue
        seen.add(pair)
        if before.sensitive(old_parts):
            found.append(path_text(path) or "args")
            continue
        open_ended = _open_ended_marks(before, old_parts)
        if open_ended - _open_ended_marks(after, new_parts):
            found.append(path_text((*path, "*")))
        marked_unevaluated = any(keyword != "patternProperties" for keyword, _ in open_ended)
        for step in _steps([*old_parts, *new_parts]):
            if any(tree.child(part, step) is False for part in binding_parts):
                continue  # The new release refuses any value here, so none can be logged.
            old_below = before.below(old_parts, step, maybe=True)
            new_below = after.below(new_parts, step, maybe=True)
            if any(map(before.holds_mark, old_below)):
                waiting.append(((*path, step), old_below, new_below, after.below(binding_parts, step)))
            elif marked_unevaluated and not old_below and new_below and not after.sensitive(new_below):
                # `unevaluatedProperties` or `unevaluatedItems` marked it. Now it has a schema of its own, unmarked.
                found.append(path_text((*path, step)))
    paths = sorted(set(found))
    if waiting:
        paths.append("(the schema is too large to tell)")
    return paths


def _steps(parts: list[Schema]) -> Iterator[str | int]:
    """Every index and name that the parts declare, and one more of each to stand for all the others."""
    yield from range(tree.tuple_length(parts) + 1)
    names = tree.names(parts)
    undeclared = "*"
    while undeclared in names:
        undeclared += "*"
    yield from (*names, undeclared)


def _open_ended_marks(schema: Tree, parts: list[Schema]) -> set[tuple[str, object]]:
    """Each mark under an open-ended keyword, known by that keyword, its pattern and the names that lead to it."""
    found: set[tuple[str, object]] = set()
    for part in parts:
        for keyword in part.keys() & _OPEN_ENDED:
            for pattern, subschema in (tree.subschemas(keyword, part[keyword]) or {}).items():
                found |= {(keyword, (pattern, place)) for place in _marks(schema, subschema)}
    return found


def _marks(schema: Tree, start: object) -> Iterator[str]:
    """The names that lead from `start` to each mark, also through references."""
    waiting, seen = [("", start)], set()
    while waiting:
        above, one = waiting.pop()
        if schema.holds_mark(one) and id(one) not in seen:
            seen.add(id(one))
            for place, part in tree.walk(one, above):
                if schema.sensitive([part]):
                    yield place
                waiting.append((place, schema.resolve(part.get("$ref"))))
