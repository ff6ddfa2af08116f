"""How one release's schemas differ from the one before, for those who call it."""

from collections.abc import Iterator
from typing import Any

from skillcell import limits
from skillcell.contract.errors import path_text
from skillcell.contract.manifest import Manifest, Schema
from skillcell.schema import tree
from skillcell.schema.contracts import arguments_of
from skillcell.schema.shapes import Shapes
from skillcell.schema.subset import Comparison, Gap
from skillcell.schema.tree import Tree

# A sentence, and whether it is certain to break a caller.
Finding = tuple[str, bool]

_ANY_NAME = "*"
_BY_PATTERN = ("patternProperties", "unevaluatedProperties", "unevaluatedItems", "contains")
_OF_ARGUMENTS = {"required": "is now required", "name": "is no longer taken"}
_OF_RESULT = {"required": "may now be missing", "field": "was removed"}


def findings(old: Manifest, new: Manifest) -> Iterator[Finding]:
    """Nothing, if the change is compatible."""
    if _differ(old.parameters, new.parameters) or old.typed != new.typed:
        before, after = (Shapes(one.parameters, filled=not one.typed) for one in (old, new))
        gaps = Comparison(before, after).gaps(*([one.parameters, arguments_of(one).closure] for one in (old, new)))
        yield from (_worded(gap, "argument", _OF_ARGUMENTS, "no longer takes") for gap in gaps)
    promised, returned = old.result_schema, new.result_schema
    if promised is not None and returned is None:
        yield "the result no longer has a schema", False
    elif promised is not None and returned is not None and _differ(promised, returned):
        gaps = Comparison(Shapes(returned, False), Shapes(promised, False), result=True).gaps([returned], [promised])
        yield from (_worded(gap, "result", _OF_RESULT, "may now be") for gap in gaps)
    yield from ((f"it now requires {name} in the context", True) for name in new.requires if name not in old.requires)
    yield from ((f"it no longer provides {name}", True) for name in old.provides if name not in new.provides)


def extends(old: Manifest, new: Manifest) -> bool:
    """Whether a caller could see any difference in what it takes or gives, prose aside."""
    return any(findings(new, old))


def unmarked(old: Manifest, new: Manifest) -> list[str]:
    """The arguments that are still taken, and no longer marked as sensitive."""
    before, after = Tree(old.parameters), Tree(new.parameters)
    found: list[str] = []
    waiting: list[tuple[str | int, ...]] = [()] * _differ(old.parameters, new.parameters)
    seen: set[tuple[int, ...]] = set()
    closure = arguments_of(new).closure
    while waiting and len(seen) < limits.COMPARISON_STEPS // 100:
        path = waiting.pop()
        was, now = before.at(path, maybe=True), after.at(path, maybe=True)
        if not was or after.sensitive(now) or (pair := tuple(map(id, (*was, *now)))) in seen:
            continue
        seen.add(pair)
        if before.sensitive(was) or _unplaced(before, was) not in ([], _unplaced(after, now)):
            found.append(path_text(path))
            continue
        rules = [*after.at(path), *([] if path else [closure])]
        steps = (step for step in _steps([*was, *now]) if all(tree.child(rule, step) is not False for rule in rules))
        waiting += [(*path, step) for step in steps]
    return found + ["(the schema is too large to tell)"] * bool(waiting)


def _steps(parts: list[Schema]) -> list[str | int]:
    """Every name and place that the parts know, and one of each that they do not."""
    tuples = [one for part in parts for key in ("prefixItems", "items") if isinstance(one := part.get(key), list)]
    return [*range(max(map(len, tuples), default=0) + 1), _ANY_NAME, *tree.names(parts)]


def _unplaced(schema: Tree, parts: list[Schema]) -> list[Any]:
    """The keywords that hold a mark which no name or place leads to."""
    held = ((key, part[key]) for part in parts for key in _BY_PATTERN if key in part)
    return [
        (key, value)
        for key, value in held
        if any("$ref" in one or schema.sensitive([one]) for _, one in tree.walk({key: value}))
    ]


def _differ(old: Any, new: Any) -> bool:
    # To Python, 1 is True.
    return repr(old) != repr(new)


def _worded(gap: Gap, noun: str, fixed: dict[str, str], verb: str) -> Finding:
    subject = f"{noun} `{gap.path}`" if gap.place else f"the {noun}" if noun == "result" else "the call"
    if gap.what in fixed:
        return f"{subject} {fixed[gap.what]}", gap.certain
    return (f"{subject} {verb} {gap.what}" if gap.certain else f"{subject}: {gap.what}"), gap.certain
