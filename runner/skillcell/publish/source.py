"""A skill folder, read and checked."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skillcell import documents
from skillcell.contract.manifest import Schema, Settings
from skillcell.publish import code, frontmatter, parameters, requirements
from skillcell.publish.folder import File, invalid, list_files


@dataclass(frozen=True)
class Source:
    folder: Path
    settings: Settings
    files: dict[str, File]
    parameters: Schema | None
    imports: list[str]
    requirements: list[str]
    # Whether a cell must import the skill to learn its schemas.
    typed: bool
    warnings: list[str]


def load(folder: Path, domain: str | None = None) -> Source:
    try:
        return _load(folder, domain)
    except OSError as error:
        raise invalid(f"{error.filename or folder} cannot be read: {error.strerror}.", "Check the path.") from error


def _load(folder: Path, domain: str | None) -> Source:
    warnings: list[str] = []
    if not any(entry.name.lower() == "skill.md" for entry in folder.iterdir()):
        raise invalid(f"{folder} has no SKILL.md.", "Every skill folder needs one.")
    files = list_files(folder, warnings)
    skill_md = frontmatter.find(files, "skill.md")
    if skill_md is None:
        raise invalid(f"The SKILL.md of {folder} is not a file in that folder.", "Copy it there.")
    stated, _ = frontmatter.read(skill_md, frontmatter.find(files, "skill.yaml", "skill.yml"), warnings)
    schema = _schema(files, stated.pop("parameters", None))
    settings = _settings(stated, folder, domain, skill_md)

    if "run.py" not in files:
        raise invalid(f"{folder} has no run.py.", "Add one with a function `run(args)`.")
    entry, imports = code.entry(files["run.py"].source), code.imports(files)
    listed = frontmatter.find(files, "requirements.txt")
    wanted = requirements.read(listed) if listed else []
    uses_pydantic = "pydantic" in map(code.package_of, imports)
    if uses_pydantic and "pydantic" not in map(requirements.name_of, wanted):
        wanted.append("pydantic>=2")
    own = {name.partition("/")[0].removesuffix(".py") for name in files}
    if clash := [name for name in settings.preload if code.package_of(name) in own]:
        raise invalid(f"`preload` names {clash[0]}, the skill's own code.", "Preload installed packages only.")
    typed = uses_pydantic and entry.annotated and (schema is None or settings.returns is None)
    if schema is None and not typed and entry.takes_args:
        warnings.append("It has no schema, so it takes no arguments. Add schema.json or `parameters`.")
    return Source(folder, settings, files, schema, imports, wanted, typed, warnings)


def _schema(files: dict[str, File], short: Any) -> Schema | None:
    path = frontmatter.find(files, "schema.json")
    if path and short is not None:
        raise invalid(f"{path.parent} has both schema.json and `parameters`.", "Keep one.")
    if path is None and short is None:
        return None
    if path:
        schema = documents.parse_json(documents.read_text(path, "invalid_skill"), path, "invalid_skill")
    else:
        schema = parameters.expand(short, "parameters")
    if not isinstance(schema, dict) or schema.get("type", "object") not in ("object", ["object"]):
        raise invalid(f"{path or '`parameters`'} does not describe an object.", "Arguments are named: use type object.")
    return schema


def _settings(stated: dict[str, Any], folder: Path, domain: str | None, source: Path) -> Settings:
    if domain and stated.setdefault("domain", domain) != domain:
        raise invalid(f"{source} says domain {stated['domain']}, but --domain says {domain}.", "Drop one of them.")
    if "domain" not in stated:
        raise invalid(f"{source} names no domain.", "Add `domain:` to its front matter, or give --domain.")
    stated.setdefault("name", folder.resolve().name)
    if "returns" in stated:
        stated["returns"] = parameters.expand(stated["returns"], "returns")
    if short := re.fullmatch(r"v?([0-9]+)(\.[0-9]+)?(\.[0-9]+.*)?", str(stated.get("version", "")).strip()):
        stated["version"] = short[1] + (short[2] or ".0") + (short[3] or ".0")
    return documents.validate(Settings, stated, source, "invalid_skill")
