"""Reads the keys that an author wrote, in the front matter of `SKILL.md` and in `skill.yaml`."""

import difflib
import json
import re
from pathlib import Path
from typing import Any

from skillcell.contract import SkillcellError
from skillcell.contract.errors import quote
from skillcell.contract.manifest import Limits, Permissions, SkillSettings
from skillcell.core import documents
from skillcell.publish.folder import invalid

KNOWN = {*SkillSettings.model_fields, "parameters"}
_NESTED = dict.fromkeys(Limits.model_fields, "limits") | dict.fromkeys(Permissions.model_fields, "permissions")
# The Agent Skills format's own keys, which need no warning.
_STANDARD = {"license", "compatibility", "metadata", "allowed_tools"}
# Misspelling one of these would quietly change what the skill may do, so a key that resembles one is an error.
_GUARDED = ["permissions", "limits", "max_calls_per_cell", "timeout", "memory", *_NESTED]
# A line that gives one of the keys whose value is free text.
_PROSE = re.compile(r"^((?:description|when.to.use|when.not.to.use|argument-hint|compatibility):) +([^|>\n].*)$", re.M)


def read(skill_md: Path, skill_yaml: Path | None, warnings: list[str]) -> tuple[dict[str, Any], str]:
    """The settings that Skillcell knows, and the instructions."""
    front, body = documents.split_front_matter(documents.read_text(skill_md, "invalid_skill"))
    if not front and re.match(r"\s*---[ \t]*\n\s*[\w-]+:", body):
        raise invalid(f"The front matter of {skill_md} never ends.", "Close it with a line of three dashes.")
    settings = _mapping(front, skill_md)
    if skill_yaml:
        for key, value in _mapping(documents.read_text(skill_yaml, "invalid_skill"), skill_yaml).items():
            if settings.setdefault(key, value) != value:
                raise invalid(f"{skill_md} and {skill_yaml.name} disagree on {quote(key)}.", "State it in one of them.")
    if isinstance(metadata := settings.get("metadata"), dict) and "version" in metadata:
        settings.setdefault("version", metadata["version"])
    _check_unknown_keys(sorted(set(settings) - KNOWN - _STANDARD), skill_md, warnings)
    return {key: value for key, value in settings.items() if key in KNOWN and value is not None}, body.strip()


def _check_unknown_keys(unknown: list[str], skill_md: Path, warnings: list[str]) -> None:
    if not unknown:
        return
    warning = f"These keys mean nothing to Skillcell: {', '.join(map(quote, unknown))}."
    for key in unknown:
        if close := difflib.get_close_matches(key, _GUARDED, n=1, cutoff=0.8):
            meant = {"timeout": "timeout_s", "memory": "memory_mb"}.get(close[0], close[0])
            place = f"'{meant}' under '{_NESTED[meant]}'" if meant in _NESTED else f"'{meant}'"
            raise invalid(f"{skill_md} has the unknown key {quote(key)}.", f"Did you mean {place}?")
        if close := difflib.get_close_matches(key, KNOWN, n=1, cutoff=0.8):
            warning += f" '{close[0]}' does."
    warnings.append(warning)


def _mapping(text: str, source: Path) -> dict[str, Any]:
    try:
        found = documents.parse_yaml(text, source, "invalid_skill")
    except SkillcellError:
        # People write prose such as `description: Use when: …` with no quotes. It can mean only one thing.
        found = documents.parse_yaml(_PROSE.sub(_quoted, text), source, "invalid_skill")
    written = found[0] if found else {}
    if len(found) > 1 or not isinstance(written, dict):
        raise invalid(f"The settings in {source} are not one set of keys.", "Write a `key: value` on each line.")
    settings = {key.strip().lower().replace("-", "_"): value for key, value in written.items()}
    if len(settings) != len(written):
        raise invalid(f"{source} spells one key in two ways.", "Keep one.")
    return settings


def _quoted(line: re.Match[str]) -> str:
    """The line with its value in quotes, unless it is valid YAML as it is."""
    try:
        documents.parse_yaml(line[0], "", "invalid_skill")
    except SkillcellError:
        return f"{line[1]} {json.dumps(line[2].strip(), ensure_ascii=False)}"
    return line[0]
