"""Checks that a skill's schemas, defaults, examples and steps agree with each other."""

import graphlib

from skillcell.contract import SkillcellError
from skillcell.contract.manifest import Manifest, Permissions
from skillcell.core.schema import references, tree
from skillcell.core.schema.arguments import Arguments
from skillcell.core.schema.checker import SchemaChecker
from skillcell.core.schema.tree import Tree


def arguments_of(manifest: Manifest) -> Arguments:
    return Arguments(manifest.parameters, manifest.name, fill=not manifest.typed)


def check(manifest: Manifest) -> None:
    arguments = arguments_of(manifest)
    arguments.check_defaults()
    if manifest.traits.runs_steps or manifest.steps:
        _check_composite(manifest)
    returns = None if manifest.returns is None else SchemaChecker(manifest.returns, f"{manifest.name}'s result")
    if manifest.typed and "properties" not in manifest.parameters:
        # Its schema comes from a pydantic model, and no cell has read that yet, so its examples cannot be checked.
        return
    for number, example in enumerate(manifest.examples, 1):
        issues = [] if arguments.completed(example.args) is not None else arguments.issues(example.args)
        part = "arguments" if issues else "result"
        if not issues and returns and example.result is not None:
            issues = returns.issues(example.result)
        if issues:
            message = f"Example {number} of {manifest.name} breaks the schema of its {part}. {issues[0]}."
            raise SkillcellError("invalid_skill", message, "Correct the example or the schema.", issues=issues)


def _check_composite(manifest: Manifest) -> None:
    """Checks what does not depend on the caller. The skills that it names are checked at each call."""

    def refuse(problem: str) -> SkillcellError:
        return SkillcellError("invalid_skill", f"The steps of {manifest.name} cannot run: {problem}.", "Correct them.")

    ids = [step.id for step in manifest.steps]
    roots = {*ids, *references.INPUTS}
    if not manifest.traits.runs_steps or not ids or len(roots) != len(ids) + len(references.INPUTS):
        raise refuse(f"each needs an id of its own, and none of {', '.join(references.INPUTS)}")
    # It may set memory and scratch space, because those limit the size of the files that it takes.
    run_limits = manifest.limits.model_dump(exclude_defaults=True, exclude={"memory_mb", "scratch_mb"})
    if manifest.permissions != Permissions() or manifest.max_concurrency or run_limits:
        raise refuse("`permissions`, `limits` and `max_concurrency` belong to the skills that it calls")
    known = tree.names(Tree(manifest.parameters).at((), maybe=True))
    needs: dict[str, set[str]] = {}
    # The skill's result holds references too, so it is checked like a step with no id.
    steps = [(step.id, dict(step), step.after) for step in manifest.steps]
    for name, template, after in (("", manifest.result, ()), *steps):
        found = [reference for _, reference in references.find(template, roots)]
        needs[name] = {*after, *(reference.root for reference in found)}
        if unknown := sorted(needs[name] - roots):
            raise refuse(f"there is no step {unknown[0]}")
        # At run time, a misspelt name would pass for an optional argument that the caller left out.
        if stray := [one.text for one in found if one.root == "args" and one.path and one.path[0] not in known]:
            raise refuse(f"{stray[0]} is none of its parameters")
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        raise refuse(f"they wait for each other ({' → '.join(error.args[1])})") from error
