"""Turns the keys that an author wrote into valid settings. Other tools use some of the same keys in other ways."""

import re
from typing import Any

from pydantic import ValidationError

from skillcell.contract.errors import quote, shorten
from skillcell.contract.manifest import SkillSettings
from skillcell.core import documents
from skillcell.publish import parameters
from skillcell.publish.folder import invalid
from skillcell.publish.naming import FIRST_VERSION, full_version
from skillcell.publish.options import LoadOptions

# A skill that was written for another tool may have these in any shape. None of them grants or limits anything, so
# ignoring one is safe.
_IGNORABLE = {
    *("version", "examples", "requires", "provides", "when_to_use", "when_not_to_use"),
    *("queries", "priority", "yields_to"),
}


def build(
    written: dict[str, Any], instructions: str, origin: str, options: LoadOptions, lenient: bool, warnings: list[str]
) -> tuple[SkillSettings, bool]:
    """Return the settings, and whether the author gave a version.

    `origin` names the files that the keys came from, for messages. With `lenient`, a key that has another tool's
    shape is ignored with a warning.
    """
    values = dict(written)
    values["domain"] = _domain(values.get("domain"), origin, options, warnings)
    if not str(values.get("description", "")).strip():
        values["description"] = _first_paragraph(instructions)
        if not values["description"]:
            raise invalid(f"{origin} has no description and no instructions.", "Say what the skill does.")
        warnings.append("It has no description, so its first paragraph stands in.")
    for key in ("description", "when_to_use", "when_not_to_use"):
        if isinstance(values.get(key), list) and all(isinstance(line, str) for line in values[key]):
            values[key] = "\n".join(values[key])
    if "returns" in values:
        values["returns"] = parameters.expand(values["returns"], "returns")
    if "version" in values:
        values["version"] = full_version(values["version"])
    if lenient:
        _drop_foreign_keys(values, warnings)
    settings = documents.validate(SkillSettings, {"version": FIRST_VERSION, **values}, origin, "invalid_skill")
    return settings, "version" in values


def _first_paragraph(instructions: str) -> str:
    """The first paragraph that is not a heading, or else the heading."""
    without_headings = re.sub(r"^#.*", "", instructions, flags=re.M)
    paragraphs = (one for one in re.split(r"\n\s*\n", without_headings) if one.strip())
    first = next(paragraphs, instructions.lstrip("# "))
    return shorten(" ".join(first.split()), 500)


def _drop_foreign_keys(values: dict[str, Any], warnings: list[str]) -> None:
    def drop(key: str) -> None:
        warnings.append(f"`{key}: {quote(values.pop(key))}` is not in Skillcell's form, and is ignored.")

    # A misspelt stage must stay an error, or the skill would go to production. Only another shape is ignored.
    if not isinstance(values.get("environment", ""), str):
        drop("environment")
    try:
        SkillSettings.model_validate({"version": FIRST_VERSION, **values})
    except ValidationError as error:
        refused = {problem["loc"][0] for problem in error.errors() if problem["loc"]}
        for key in sorted(_IGNORABLE & refused):
            drop(key)


def _domain(written: Any, origin: str, options: LoadOptions, warnings: list[str]) -> Any:
    """Choose between the domain that the skill names and that of `--domain`."""
    if options.domain is None:
        if written is None:
            raise invalid(f"{origin} names no domain.", "Add `domain:` to its front matter, or give --domain.")
        return written
    if written in (None, options.domain) or options.domains is None:
        return options.domain
    # A list, because what the author wrote may be a value that cannot be hashed.
    if written in list(options.domains):
        raise invalid(f"{origin} says domain {written}, but --domain says {options.domain}.", "Drop one of them.")
    warnings.append(f"Its domain {quote(written)} is not one of this tenant's, so it is published in {options.domain}.")
    return options.domain
