"""Arguments for trying a function, made from its schema. The same schema always gives the same ones."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from skillcell.contract.manifest import Schema
from skillcell.core.schema import tree, wording
from skillcell.core.schema.arguments import Arguments
from skillcell.core.schema.tree import Tree

_DEPTH = 4
# Values worth trying for a type, besides its usual example.
_OTHERS: dict[str, list[Any]] = {"null": [None], "boolean": [False], "number": [1.5]}


def typical(arguments: Arguments, most: int) -> list[dict[str, Any]]:
    """Cases with every argument, with only the required ones, and then with each argument in each of its forms."""
    schema = arguments.tree
    top = schema.at(())
    full = _full(schema, top, 0)
    made = [full, arguments.example()]
    for name in tree.names(top):
        made += [full | {name: value} for value in _forms(schema, schema.below(top, name))]
    valid = list({to_json(args): args for args in made if arguments.completed(args) is not None}.values())
    # A pattern or a condition in the schema can refuse our plain values. Hypothesis may find some that pass.
    if arguments.completed(full) is None:
        valid += drawn(arguments, 5)
    return valid[:most]


def _full(schema: Tree, parts: list[Schema], depth: int) -> Any:
    """An example value in which every optional property is given too."""
    value = wording.example(schema, parts)
    if depth and (depth > _DEPTH or any(key in part for part in parts for key in ("examples", "enum", "const"))):
        return value
    if isinstance(value, dict) or not depth:
        return {name: _full(schema, schema.below(parts, name), depth + 1) for name in tree.names(parts)[:100]}
    if isinstance(value, list):
        return [_full(schema, schema.below(parts, index), depth + 1) for index in range(len(value) or 1)]
    return value


def _forms(schema: Tree, parts: list[Schema]) -> Iterator[Any]:
    """A value for each alternative that a schema allows: its enum's members, its types and its branches."""
    yield from tree.keyword(parts, "enum", ())[:8]
    for kind in tree.types(schema.parts(parts, maybe=True)):
        yield from _OTHERS.get(kind, ())
        yield _full(schema, [{"type": kind}], 1) if kind != "object" else _full(schema, parts, 1)
    for option in (one for key in ("anyOf", "oneOf") for one in tree.keyword(parts, key, ())):
        yield _full(schema, schema.parts([option]), 1)


def drawn(arguments: Arguments, count: int) -> list[dict[str, Any]]:
    """Unusual but valid arguments, drawn by Hypothesis. It is imported here because that is slow."""
    from hypothesis import HealthCheck, Phase, given, settings
    from hypothesis_jsonschema import from_schema

    known = set(tree.names(arguments.tree.at((), maybe=True)))
    found: list[dict[str, Any]] = []
    schema = {**arguments.tree.root, "type": "object"}
    # Forbidding other names saves wasted draws, but would also forbid the names that `$ref` or `allOf` bring in.
    if not any("$ref" in part or "allOf" in part for part in arguments.tree.at(())):
        schema = {"additionalProperties": False, **schema}

    def keep(args: Any) -> None:
        args = {name: value for name, value in args.items() if name in known}
        if arguments.completed(args) is not None and args not in found:
            found.append(args)

    quiet = settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    # Hypothesis has many ways to refuse a schema, such as a recursive one. The cases found until then still count.
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        quiet(given(from_schema(schema))(keep))()
    return found
