"""What an admin adds to skill folders without editing them: a domain, and a file of overrides."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from skillcell.contract.errors import did_you_mean, quote
from skillcell.core import documents
from skillcell.publish import frontmatter
from skillcell.publish.folder import invalid
from skillcell.publish.naming import slug


@dataclass(frozen=True)
class LoadOptions:
    """The `--domain` and `--overrides` of one command, which apply to every folder that it loads."""

    domain: str | None = None
    # The tenant's domains. With None they are not known, and `domain` replaces whatever a skill names.
    domains: Collection[str] | None = None
    # Settings and `requirements`, by the name of a skill or its folder.
    overrides: dict[str, dict[str, Any]] = field(default_factory=dict)
    _used: set[str] = field(default_factory=set)

    def override(self, written_name: object, folder: Path) -> dict[str, Any]:
        """The override for a skill, found by its own name or else by its folder's."""
        folder_name = folder.resolve().name
        for name in (str(written_name), slug(written_name), folder_name, slug(folder_name)):
            if name in self.overrides:
                self._used.add(name)
                return self.overrides[name]
        return {}

    def unused(self) -> list[str]:
        """The names of the overrides that have matched no skill so far."""
        return [name for name in self.overrides if name not in self._used]


def read_overrides(path: Path) -> dict[str, dict[str, Any]]:
    found = documents.parse_yaml(documents.read_text(path, "invalid_skill"), path, "invalid_skill") or [{}]
    overrides = found[0]
    if len(found) > 1 or not isinstance(overrides, dict) or not all(isinstance(v, dict) for v in overrides.values()):
        raise invalid(f"{path} is not settings by skill.", "Write `name: {requirements: [pypdf]}` for each.")
    known = {*frontmatter.KNOWN, "requirements"}
    for name, override in overrides.items():
        for key in override:
            if key not in known:
                hint = did_you_mean(key, known) or "Remove it."
                raise invalid(f"{path}: {name} has the unknown key {quote(key)}.", hint)
        if isinstance(override.get("version"), float):
            raise invalid(f"{path}: the version of {name} is a number, in which 1.10 is 1.1.", "Put it in quotes.")
    return overrides
