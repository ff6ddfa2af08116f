"""A skill's settings, from the front matter of `SKILL.md` and from `skill.yaml`."""

import difflib
import re
from pathlib import Path
from typing import Any

from skillcell import documents
from skillcell.contract.errors import quote
from skillcell.contract.manifest import Limits, Permissions, Settings
from skillcell.publish.folder import File, invalid

_FENCED = re.compile(r"(\s*)---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.S | re.M)
_KNOWN = {*Settings.model_fields, "parameters"}
_NESTED = dict.fromkeys(Limits.model_fields, "limits") | dict.fromkeys(Permissions.model_fields, "permissions")
# The Agent Skills format's own keys, which need no warning.
_STANDARD = {"license", "compatibility", "metadata", "allowed_tools"}
# A slip in one of these would quietly change what the skill may do.
_GUARDED = ["permissions", "limits", "max_calls_per_cell", "timeout", "memory", *_NESTED]


def find(files: dict[str, File], *names: str) -> Path | None:
    """A file at the top of the folder, however its name is capitalised."""
    found = [name for name in files if name.lower() in names]
    if len(found) > 1:
        raise invalid(f"The folder has both {found[0]} and {found[1]}.", "Keep one.")
    return files[found[0]].source if found else None


def read(skill_md: Path, skill_yaml: Path | None, warnings: list[str]) -> tuple[dict[str, Any], str]:
    """The settings that Skillcell knows, and the instructions."""
    text = documents.read_text(skill_md, "invalid_skill")
    settings: dict[str, Any] = {}
    if fenced := _FENCED.match(text):
        # The blank lines keep the parser's line numbers true.
        settings = mapping("\n" * (fenced[1].count("\n") + 1) + fenced[2], skill_md)
        text = text[fenced.end() :]
    elif text.lstrip().startswith("---"):
        raise invalid(f"The front matter of {skill_md} never ends.", "Close it with a line of three dashes.")
    if skill_yaml:
        for key, value in mapping(documents.read_text(skill_yaml, "invalid_skill"), skill_yaml).items():
            if settings.setdefault(key, value) != value:
                raise invalid(f"{skill_md} and {skill_yaml.name} disagree on {quote(key)}.", "State it in one of them.")
    if isinstance(metadata := settings.get("metadata"), dict) and "version" in metadata:
        settings.setdefault("version", metadata["version"])
    unknown = sorted(set(settings) - _KNOWN - _STANDARD)
    for key in unknown:
        if close := difflib.get_close_matches(key, _GUARDED, n=1, cutoff=0.8):
            meant = {"timeout": "timeout_s", "memory": "memory_mb"}.get(close[0], close[0])
            place = f"'{meant}' under '{_NESTED[meant]}'" if meant in _NESTED else f"'{meant}'"
            raise invalid(f"{skill_md} has the unknown key {quote(key)}.", f"Did you mean {place}?")
    if unknown:
        warnings.append(f"These keys mean nothing to Skillcell: {', '.join(map(quote, unknown))}.")
    return {key: value for key, value in settings.items() if key in _KNOWN and value is not None}, text.strip()


def mapping(text: str, source: Path) -> dict[str, Any]:
    found = documents.parse_yaml(text, source, "invalid_skill")
    if len(found) > 1 or (found and not isinstance(found[0], dict)):
        raise invalid(f"The settings in {source} are not one set of keys.", "Write a `key: value` on each line.")
    settings = {key.strip().lower().replace("-", "_"): value for key, value in (found[0] if found else {}).items()}
    if found and len(settings) != len(found[0]):
        raise invalid(f"{source} spells one key in two ways.", "Keep one.")
    return settings
