"""From what an author stated to valid settings. Other tools use the same keys in their own ways."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from skillcell.contract.errors import did_you_mean, quote, shorten
from skillcell.contract.manifest import SkillSettings
from skillcell.contract.names import NAME
from skillcell.core import documents
from skillcell.publish import frontmatter, parameters
from skillcell.publish.folder import invalid

FIRST_VERSION = "1.0.0"

# In a skill that was not written for Skillcell, these may have any shape. None of them grants or limits anything.
_LOOSE = {"version", "examples", "requires", "provides", "when_to_use", "when_not_to_use"}
_LOOSE |= {"queries", "priority", "yields_to"}


@dataclass(frozen=True)
class Choices:
    """What the admin says, beside the folder."""

    domain: str | None = None
    # The tenant's domains, where they are known.
    domains: Collection[str] | None = None
    # Settings and `requirements`, by the name of a skill or its folder.
    overrides: dict[str, dict[str, Any]] = field(default_factory=dict)
    _used: set[str] = field(default_factory=set)

    def override(self, stated_name: object, folder: Path) -> dict[str, Any]:
        names = (str(stated_name), _plain(stated_name), folder.resolve().name, _plain(folder.resolve().name))
        key = next((key for key in names if key in self.overrides), None)
        if key is None:
            return {}
        self._used.add(key)
        return self.overrides[key]

    def unused(self) -> list[str]:
        """The overrides that no skill has taken so far."""
        return [key for key in self.overrides if key not in self._used]


def read_overrides(path: Path) -> dict[str, dict[str, Any]]:
    found = documents.parse_yaml(documents.read_text(path, "invalid_skill"), path, "invalid_skill") or [{}]
    if len(found) > 1 or not isinstance(found[0], dict) or not all(isinstance(one, dict) for one in found[0].values()):
        raise invalid(f"{path} is not settings by skill.", "Write `name: {requirements: [pypdf]}` for each.")
    known = {*frontmatter.KNOWN, "requirements"}
    for name, key in ((name, key) for name, override in found[0].items() for key in override if key not in known):
        raise invalid(f"{path}: {name} has the unknown key {quote(key)}.", did_you_mean(key, known) or "Remove it.")
    for name in (name for name, override in found[0].items() if isinstance(override.get("version"), float)):
        raise invalid(f"{path}: the version of {name} is a number, in which 1.10 is 1.1.", "Put it in quotes.")
    return found[0]


def _plain(wanted: object) -> str:
    text = "" if wanted is None else str(wanted).strip()
    return text if NAME.match(text) or not text.isascii() else re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def name(stated: object, folder: Path, warnings: list[str]) -> str:
    for wanted in (stated, folder.resolve().name):
        if NAME.match(plain := _plain(wanted)):
            if stated is not None and plain != str(stated):
                warnings.append(f"Its name {quote(stated)} cannot be called, so it is published as {plain}.")
            return plain
    message = f"Neither the skill in {folder} nor its folder has a name of Latin letters and digits."
    raise invalid(message, "Give it one, in its front matter or in an override.")


def settings(
    stated: dict[str, Any], body: str, source: str, choices: Choices, foreign: bool, warnings: list[str]
) -> tuple[SkillSettings, bool]:
    """The settings, and whether they state a version."""
    stated["domain"] = _domain(stated.get("domain"), source, choices, warnings)
    if not str(stated.get("description", "")).strip():
        paragraphs = [one for one in re.split(r"\n\s*\n", re.sub(r"^#.*", "", body, flags=re.M)) if one.strip()]
        stated["description"] = shorten(" ".join((paragraphs or [body.lstrip("# ")])[0].split()), 500)
        if not stated["description"]:
            raise invalid(f"{source} has no description and no instructions.", "Say what the skill does.")
        warnings.append("It has no description, so its first paragraph stands in.")
    for key in ("description", "when_to_use", "when_not_to_use"):
        if isinstance(stated.get(key), list) and all(isinstance(line, str) for line in stated[key]):
            stated[key] = "\n".join(stated[key])
    if "returns" in stated:
        stated["returns"] = parameters.expand(stated["returns"], "returns")
    if "version" in stated:
        stated["version"] = full_version(stated["version"])
    if foreign and not isinstance(stated.get("environment", ""), str):
        warnings.append(
            f"`environment: {quote(stated.pop('environment'))}` is not in Skillcell's form, and is ignored."
        )
    try:
        return SkillSettings.model_validate({"version": FIRST_VERSION, **stated}), "version" in stated
    except ValidationError as error:
        odd = sorted(_LOOSE & {problem["loc"][0] for problem in error.errors() if problem["loc"]}) if foreign else []
    for key in odd:
        warnings.append(f"`{key}: {quote(stated.pop(key))}` is not in Skillcell's form, and is ignored.")
    return documents.validate(
        SkillSettings, {"version": FIRST_VERSION, **stated}, source, "invalid_skill"
    ), "version" in stated


def full_version(stated: Any) -> Any:
    """`v1.2` is 1.2.0."""
    short = re.fullmatch(r"v?([0-9]+)(\.[0-9]+)?(\.[0-9]+.*)?", str(stated).strip())
    return short[1] + (short[2] or ".0") + (short[3] or ".0") if short else stated


def _domain(stated: Any, source: str, choices: Choices, warnings: list[str]) -> Any:
    if stated is None and choices.domain is None:
        raise invalid(f"{source} names no domain.", "Add `domain:` to its front matter, or give --domain.")
    if stated is None or choices.domain in (None, stated):
        return choices.domain or stated
    if choices.domains is None:
        return choices.domain
    if stated in list(choices.domains):
        raise invalid(f"{source} says domain {stated}, but --domain says {choices.domain}.", "Drop one of them.")
    warnings.append(f"Its domain {quote(stated)} is not one of this tenant's, so it is published in {choices.domain}.")
    return choices.domain
