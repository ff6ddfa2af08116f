"""A plugin's folder: `plugin.yaml`, and below it the skills."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from skillcell import limits
from skillcell.contract.names import Name, Version
from skillcell.contract.strict import Strict
from skillcell.core import documents
from skillcell.publish import naming, source
from skillcell.publish.folder import invalid
from skillcell.publish.options import LoadOptions
from skillcell.publish.source import Source


class Plugin(Strict):
    """The contents of `plugin.yaml`."""

    name: Name
    description: str = Field("", max_length=8192)
    # With no version, the plugin is numbered by what changed.
    version: Annotated[Version, BeforeValidator(naming.full_version)] | None = None
    domain: Name | None = None


@dataclass(frozen=True)
class SkillGroup:
    """The skills that are released together: one skill alone, or all of a plugin's."""

    sources: list[Source]
    plugin: Plugin | None = None

    @property
    def name(self) -> str:
        return (self.plugin or self.sources[0].settings).name

    @property
    def version(self) -> str | None:
        """The version that its author gave, if any."""
        if self.plugin:
            return self.plugin.version
        return self.sources[0].settings.version if self.sources[0].versioned else None


def file_of(folder: Path) -> Path | None:
    """The nearest `plugin.yaml` above a skill's folder."""
    above = (parent / name for parent in folder.resolve().parents for name in ("plugin.yaml", "plugin.yml"))
    return next(filter(os.path.isfile, above), None)


def load(file: Path, folders: list[Path], options: LoadOptions) -> SkillGroup:
    found = documents.parse_yaml(documents.read_text(file, "invalid_skill"), file, "invalid_skill")
    plugin = documents.validate(Plugin, found[0] if len(found) == 1 else found or {}, file, "invalid_skill")
    if len(folders) > limits.PLUGIN_SKILLS:
        raise invalid(f"{file.parent} has over {limits.PLUGIN_SKILLS} skills.", "Split the plugin.")
    if plugin.domain and options.domain not in (None, plugin.domain):
        raise invalid(f"{file} says domain {plugin.domain}, but --domain says {options.domain}.", "Drop one of them.")
    sources = [source.load(folder, replace(options, domain=plugin.domain or options.domain)) for folder in folders]
    for skill in sources:
        if skill.versioned and skill.settings.version != plugin.version:
            skill.warnings.append(f"Its own version is ignored: a skill of {plugin.name} has the plugin's.")
    return SkillGroup(sources, plugin)
