"""Whether a skill's schemas, defaults and examples agree with each other."""

from skillcell.contract import SkillcellError
from skillcell.contract.manifest import Manifest
from skillcell.schema.arguments import Arguments
from skillcell.schema.checker import Checker


def arguments_of(manifest: Manifest) -> Arguments:
    return Arguments(manifest.parameters, manifest.name, fill=not manifest.typed)


def check(manifest: Manifest) -> None:
    arguments = arguments_of(manifest)
    arguments.check_defaults()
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
