"""Keeps a composite skill's `writeOnly` arguments from steps that would show them to an approver or in a message."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json

from skillcell.contract import SkillcellError
from skillcell.contract.manifest import Manifest
from skillcell.contract.names import new_id
from skillcell.core.schema import references
from skillcell.core.schema.references import Place, Reference
from skillcell.core.schema.tree import Tree
from skillcell.dispatcher.plans.checking import CheckedStep


def check(composite: Manifest, args: Any, steps: Sequence[CheckedStep]) -> None:
    """Raise if a marked argument would reach a step anywhere but in a parameter that is marked too.

    Each marked value is replaced by a random tracer, and the steps' references are filled in. Then whatever a step
    marks itself is blanked. A tracer that is left would be shown.
    """
    if b'"writeOnly":true' not in to_json(composite.parameters):
        return
    tracer = new_id()
    traced = {"args": _replace_marked(Tree(composite.parameters), args, tracer)}

    def fill(_: Place, reference: Reference) -> Any:
        return references.look_up(reference, traced) if reference.root == "args" else None

    for one in steps:
        sent = references.replace({"args": one.step.args, "rest": [one.step.context, one.step.files]}, traced, fill)
        shown_args = _replace_marked(one.permit.arguments.tree, sent.get("args"), "")
        if tracer.encode() in to_json([shown_args, sent["rest"]]):
            message = f"Step {one.step.id} of {composite.name} would show an argument that is marked `writeOnly`."
            hint = f"Tell its author to pass it only to a parameter of {one.manifest.name} that is marked too."
            raise SkillcellError("invalid_plan", message, hint, kind="fatal")


def _replace_marked(tree: Tree, value: Any, replacement: str, place: Place = (), marked: bool = False) -> Any:
    """A copy of `value` with `replacement` for each scalar that lies at or below a `writeOnly` in the schema."""
    marked = marked or any(part.get("writeOnly") for part in tree.at(place, maybe=True))
    if isinstance(value, dict):
        return {name: _replace_marked(tree, item, replacement, (*place, name), marked) for name, item in value.items()}
    if isinstance(value, list):
        return [_replace_marked(tree, item, replacement, (*place, at), marked) for at, item in enumerate(value)]
    return replacement if marked else value
