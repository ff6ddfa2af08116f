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
    if b'"writeOnly":true' not in to_json(composite.parameters):
        return
    dye = new_id()
    dyed = {"args": _painted(Tree(composite.parameters), args, dye)}

    def give(_: Place, reference: Reference) -> Any:
        return references.look_up(reference, dyed) if reference.root == "args" else None

    for one in steps:
        sent = references.replace({"args": one.step.args, "rest": [one.step.context, one.step.files]}, dyed, give)
        if dye.encode() in to_json([_painted(one.permit.arguments.tree, sent.get("args"), ""), sent["rest"]]):
            message = f"Step {one.step.id} of {composite.name} would show an argument that is marked `writeOnly`."
            hint = f"Tell its author to pass it only to a parameter of {one.manifest.name} that is marked too."
            raise SkillcellError("invalid_plan", message, hint, kind="fatal")


def _painted(tree: Tree, value: Any, paint: str, place: Place = (), marked: bool = False) -> Any:
    marked = marked or any(part.get("writeOnly") for part in tree.at(place, maybe=True))
    if isinstance(value, dict):
        return {name: _painted(tree, item, paint, (*place, name), marked) for name, item in value.items()}
    if isinstance(value, list):
        return [_painted(tree, item, paint, (*place, at), marked) for at, item in enumerate(value)]
    return paint if marked else value
