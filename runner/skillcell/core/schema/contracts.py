"""Whether a skill's schemas, defaults and examples agree with each other."""

import graphlib

from skillcell.contract import SkillcellError
from skillcell.contract.manifest import Manifest, Permissions
from skillcell.core.schema import references, tree
from skillcell.core.schema.arguments import Arguments
from skillcell.core.schema.checker import Checker
from skillcell.core.schema.tree import Tree


def arguments_of(manifest: Manifest) -> Arguments:
    return Arguments(manifest.parameters, manifest.name, fill=not manifest.typed)


def check(manifest: Manifest) -> None:
    arguments = arguments_of(manifest)
    arguments.check_defaults()
    if manifest.kind == "composite" or manifest.steps:
        _check_composite(manifest)
    returns = None if manifest.returns is None else Checker(manifest.returns, f"{manifest.name}'s result")
    # Until a cell has described a pydantic model, there is nothing to hold its examples to.
    undescribed = manifest.typed and "properties" not in manifest.parameters
    for number, example in enumerate(() if undescribed else manifest.examples, 1):
        issues = [] if arguments.completed(example.args) is not None else arguments.issues(example.args)
        part = "arguments" if issues else "result"
        if not issues and returns and example.result is not None:
            issues = returns.issues(example.result)
        if issues:
            message = f"Example {number} of {manifest.name} breaks the schema of its {part}. {issues[0]}."
            raise SkillcellError("invalid_skill", message, "Correct the example or the schema.", issues=issues)


def _check_composite(manifest: Manifest) -> None:
    """What holds whoever calls it. The skills that it names are checked at each call, with the caller's rights."""

    def refuse(problem: str) -> SkillcellError:
        return SkillcellError("invalid_skill", f"The steps of {manifest.name} cannot run: {problem}.", "Correct them.")

    ids = [step.id for step in manifest.steps]
    roots, needs = {*ids, *references.INPUTS}, dict[str, set[str]]()
    if manifest.kind != "composite" or not ids or len(roots) != len(ids) + len(references.INPUTS):
        raise refuse(f"each needs an id of its own, and none of {', '.join(references.INPUTS)}")
    # Memory and scratch space bound the files that it takes.
    run_limits = manifest.limits.model_dump(exclude_defaults=True, exclude={"memory_mb", "scratch_mb"})
    if manifest.permissions != Permissions() or manifest.max_concurrency or run_limits:
        raise refuse("`permissions`, `limits` and `max_concurrency` belong to the skills that it calls")
    known = tree.names(Tree(manifest.parameters).at((), maybe=True))
    for name, template, after in (
        ("", manifest.result, ()),
        *((one.id, dict(one), one.after) for one in manifest.steps),
    ):
        found = [reference for _, reference in references.find(template, roots)]
        needs[name] = {*after, *(reference.root for reference in found)}
        if unknown := sorted(needs[name] - roots):
            raise refuse(f"there is no step {unknown[0]}")
        # A misspelt one would look like an argument that the caller left out.
        if stray := [one.text for one in found if one.root == "args" and one.path and one.path[0] not in known]:
            raise refuse(f"{stray[0]} is none of its parameters")
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        raise refuse(f"they wait for each other ({' → '.join(error.args[1])})") from error
