"""A skill folder, read and checked."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from skillcell.contract.errors import quote
from skillcell.contract.kinds import KindName
from skillcell.contract.manifest import Manifest, Schema, SkillSettings
from skillcell.core import documents
from skillcell.core.registry.oci import digest_of
from skillcell.publish import code, frontmatter, keywords, parameters, requirements, scripts, stated
from skillcell.publish.folder import File, content_hash, find, has_skill, invalid, is_test, list_files
from skillcell.publish.stated import Choices


@dataclass
class Source:
    folder: Path
    kind: KindName
    settings: SkillSettings
    # Without a version of its own, it is numbered when it is published.
    versioned: bool
    files: dict[str, File]
    warnings: list[str]
    parameters: Schema | None = None
    scripts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    python: code.Code = field(default_factory=code.Code)
    requirements: list[str] = field(default_factory=list)
    # Whether a cell must import the skill to learn its schemas.
    typed: bool = False

    def manifest(self, tenant: str) -> Manifest:
        return Manifest(
            **dict(self.settings),
            tenant=tenant,
            kind=self.kind,
            parameters={"type": "object"} if self.parameters is None else self.parameters,
            typed=self.typed and self.parameters is None,
            scripts=self.scripts,
            imports=tuple(sorted(self.python.imports)),
            shadows=tuple(sorted(self.python.shadows)),
            source_hash=digest_of(
                to_json([content_hash(self.files), self.settings, self.requirements, self.parameters])
            ),
        )


def load(folder: Path, choices: Choices | None = None) -> Source:
    try:
        return _load(folder, choices or Choices())
    except OSError as error:
        raise invalid(f"{error.filename or folder} cannot be read: {error.strerror}.", "Check the path.") from error


def _load(folder: Path, choices: Choices) -> Source:
    warnings: list[str] = []
    if not has_skill(folder):
        raise invalid(f"{folder} has no SKILL.md.", "Every skill folder needs one.")
    files = list_files(folder, warnings)
    skill_md = find(files, "skill.md")
    if skill_md is None:
        raise invalid(f"The SKILL.md of {folder} is not a file in that folder.", "Copy it there.")
    skill_yaml = find(files, "skill.yaml", "skill.yml")
    said, body = frontmatter.read(skill_md, skill_yaml, warnings)
    override = choices.override(said.get("name"), folder)
    said = {key: value for key, value in (said | override).items() if value is not None}
    said["name"] = stated.name(said.get("name"), folder, warnings)
    listed, short = said.pop("requirements", None), said.pop("parameters", None)

    commands = {name: words for name, file in files.items() if (words := scripts.command(name, file)) is not None}
    has_scripts = any(name.startswith("scripts/") for name in commands)
    entry = code.entry(files["run.py"].source) if "run.py" in files else None
    if "run.py" in files and entry is None and not has_scripts:
        raise invalid(f"{files['run.py'].source} has no function `run`.", "Define `run(args)` or `run(args, ctx)`.")
    kind: KindName = "function" if entry else "script" if has_scripts else "instructions"
    steps = said.get("steps")
    # Other tools list prose under `steps`.
    if isinstance(steps, list) and any(isinstance(step, dict) and "skill" in step for step in steps):
        if kind != "instructions":
            raise invalid(f"{folder} has both `steps` and code.", "A composite skill only calls other skills.")
        kind = "composite"
    elif said.pop("steps", None):
        warnings.append("`steps` names no skill, and is ignored.")
    foreign = kind in ("script", "instructions")
    if foreign and (said.pop("returns", None) or short):
        warnings.append("`parameters` and `returns` are ignored: only a function or a composite skill has its own.")
    origin = " or ".join(
        [str(skill_md), *([skill_yaml.name] if skill_yaml else []), *["its override"] * bool(override)]
    )
    settings, versioned = stated.settings(said, body, origin, choices, foreign, warnings)
    source = Source(folder, kind, settings, versioned, files, warnings)
    if kind == "composite":
        source.parameters = _schema(files, short)
        return source
    if kind == "instructions":
        if commands:
            warnings.append(f"It has no scripts/ folder, so {next(iter(commands))} can be read but not run.")
        return source

    in_use = [name for name in files if commands.get(name) == () or (name.endswith(".py") and not is_test(name))]
    source.python = code.scan({name: files[name] for name in in_use}, list(files))
    source.requirements = _requirements(files, in_use, listed, warnings)
    own = {name.partition("/")[0].removesuffix(".py") for name in files if name.endswith(".py")}
    if clash := [name for name in settings.preload if code.package_of(name) in own]:
        raise invalid(f"`preload` names {clash[0]}, the skill's own code.", "Preload installed packages only.")
    warnings += [error.error.message for error in source.python.unreadable]
    if entry:
        _function(source, entry, short)
    else:
        source.scripts = {
            name: ("-m",) if name in source.python.relative else words for name, words in commands.items()
        }
        source.parameters = scripts.schema(list(commands))
    return source


def _requirements(files: dict[str, File], python_files: list[str], override: Any, warnings: list[str]) -> list[str]:
    if override is not None:
        lines = override if isinstance(override, list) else [override]
        return requirements.parse("\n".join(map(str, lines)), "The override's `requirements`")
    listings = filter(None, (find(files, "requirements.txt"), find(files, "scripts/requirements.txt")))
    found = [line for path in listings for line in requirements.read(path)]
    found += [line for name in python_files for line in code.inline_requirements(files[name].source, warnings)]
    return list(dict.fromkeys(found))


def _function(source: Source, entry: code.Entry, short: Any) -> None:
    source.parameters = _schema(source.files, short)
    for what, schema in (("its arguments", source.parameters), ("its result", source.settings.returns)):
        if unknown := ", ".join(list(keywords.unknown(schema))[:10]):
            source.warnings.append(f"In the schema of {what}, these are not JSON Schema and check nothing: {unknown}.")
    uses_pydantic = "pydantic" in map(code.package_of, source.python.imports)
    if uses_pydantic and "pydantic" not in map(requirements.name_of, source.requirements):
        source.requirements.append("pydantic>=2")
    source.typed = uses_pydantic and entry.annotated and None in (source.parameters, source.settings.returns)
    if source.parameters is None and not source.typed and entry.takes_args:
        source.warnings.append("It has no schema, so it takes no arguments. Add schema.json or `parameters`.")


def _schema(files: dict[str, File], short: Any) -> Schema | None:
    path = find(files, "schema.json")
    if path and short is not None:
        raise invalid(f"{path.parent} has both schema.json and `parameters`.", "Keep one.")
    if path is None and short is None:
        return None
    if path:
        schema = documents.parse_json(documents.read_text(path, "invalid_skill"), path, "invalid_skill")
    else:
        schema = parameters.expand(short, "parameters")
    found = schema.get("type", "object") if isinstance(schema, dict) else schema
    if not isinstance(schema, dict) or found not in ("object", ["object"]):
        message = f"{path or '`parameters`'} does not describe an object, but {quote(found)}."
        raise invalid(message, 'Arguments are named, so its type must be "object".')
    return schema
