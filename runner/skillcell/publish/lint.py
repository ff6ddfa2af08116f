"""The checks of a skill's folder that need no running stack."""

import re
import sys
from pathlib import Path

from skillcell.core.schema import contracts
from skillcell.publish import source
from skillcell.publish.code import package_of
from skillcell.publish.options import LoadOptions


def lint(folder: Path, options: LoadOptions) -> list[str]:
    """Raises what would stop a publish, and returns advice."""
    skill = source.load(folder, options)
    settings = skill.settings
    advice = list(skill.warnings)
    contracts.check(skill.manifest("lint"))
    if not settings.when_to_use and not re.search(r"\bwhen\b", settings.description, re.I):
        advice.append("It has no `when_to_use`, which tells a model when to choose it.")
    if not settings.when_not_to_use:
        advice.append("It has no `when_not_to_use`, which keeps a model from choosing it by mistake.")
    if skill.traits.runs_code and not settings.examples:
        advice.append("It has no `examples`, which `test` runs and a dry run shows.")
    if skill.traits.runs_function and settings.returns is None and not skill.typed:
        advice.append("It has no `returns`, so its results are not checked.")
    outside = sorted(set(map(package_of, skill.python.imports)) - {*sys.stdlib_module_names, "skillcell"})
    if outside and not skill.requirements and settings.base == "python":
        advice.append(f"It imports {', '.join(outside)}, but lists no requirements.")
    return advice
