"""Reads and checks a skill's folder, and decides which kind of skill it is.

A new kind needs its traits in `contract/kinds.py`, a rule in `_decide_kind` and a loader in `_LOADERS`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from skillcell.contract import kinds
from skillcell.contract.errors import quote
from skillcell.contract.kinds import KindName, SkillKind
from skillcell.contract.manifest import Manifest, Schema, SkillSettings
from skillcell.core import documents
from skillcell.core.registry.oci import digest_of
from skillcell.publish import code, frontmatter, keywords, naming, parameters, requirements, scripts, settings
from skillcell.publish.folder import File, content_hash, find, has_skill, invalid, is_test, list_files
from skillcell.publish.options import LoadOptions


@dataclass
class Source:
    """A skill as its folder describes it: all that is known before anything is built."""

    folder: Path
    kind: KindName
    settings: SkillSettings
    # Whether its author gave a version. If not, it is numbered when it is published.
    versioned: bool
    files: dict[str, File]
    warnings: list[str]
    # The loader of its kind fills in those of the rest that apply.
    parameters: Schema | None = None
    scripts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    python: code.PythonScan = field(default_factory=code.PythonScan)
    requirements: list[str] = field(default_factory=list)
    # Whether a cell must import the skill to learn its schemas from its pydantic models.
    typed: bool = False

    @property
    def traits(self) -> SkillKind:
        return kinds.named(self.kind)

    def manifest(self, tenant: str) -> Manifest:
        inputs = [content_hash(self.files), self.settings, self.requirements, self.parameters]
        return Manifest(
            **dict(self.settings),
            tenant=tenant,
            kind=self.kind,
            parameters={"type": "object"} if self.parameters is None else self.parameters,
            typed=self.typed and self.parameters is None,
            scripts=self.scripts,
            imports=tuple(sorted(self.python.imports)),
            shadows=tuple(sorted(self.python.shadows)),
            source_hash=digest_of(to_json(inputs)),
        )


@dataclass(frozen=True)
class _Contents:
    """What a folder has besides its settings. It decides the kind, and the kind's loader takes what it needs."""

    # The words that run each file that can be run, by its path.
    commands: dict[str, tuple[str, ...]]
    run: code.RunFunction | None
    # These two keys as they were written, or None. Only an override can have `requirements`.
    parameters: Any
    requirements: Any


def load(folder: Path, options: LoadOptions | None = None) -> Source:
    try:
        return _load(folder, options or LoadOptions())
    except OSError as error:
        raise invalid(f"{error.filename or folder} cannot be read: {error.strerror}.", "Check the path.") from error


def _load(folder: Path, options: LoadOptions) -> Source:
    warnings: list[str] = []
    if not has_skill(folder):
        raise invalid(f"{folder} has no SKILL.md.", "Every skill folder needs one.")
    files = list_files(folder, warnings)
    written, instructions, origin = _read_keys(folder, files, options, warnings)
    contents = _Contents(
        commands=scripts.commands(files),
        run=code.find_run(files["run.py"].source) if "run.py" in files else None,
        parameters=written.pop("parameters", None),
        requirements=written.pop("requirements", None),
    )
    kind = _decide_kind(folder, files, contents, written)
    traits = kinds.named(kind)
    if not traits.runs_steps and written.pop("steps", None):
        warnings.append("`steps` names no skill, and is ignored.")
    if not traits.has_own_schemas and (written.pop("returns", None) or contents.parameters):
        warnings.append("`parameters` and `returns` are ignored: only a function or a composite skill has its own.")
    valid, versioned = settings.build(written, instructions, origin, options, traits.may_be_foreign, warnings)
    source = Source(folder, kind, valid, versioned, files, warnings)
    _LOADERS[kind](source, contents)
    return source


def _read_keys(
    folder: Path, files: dict[str, File], options: LoadOptions, warnings: list[str]
) -> tuple[dict[str, Any], str, str]:
    """Return the author's keys with the admin's override applied, the instructions, and where the keys came from."""
    skill_md = find(files, "skill.md")
    if skill_md is None:
        raise invalid(f"The SKILL.md of {folder} is not a file in that folder.", "Copy it there.")
    skill_yaml = find(files, "skill.yaml", "skill.yml")
    written, instructions = frontmatter.read(skill_md, skill_yaml, warnings)
    override = options.override(written.get("name"), folder)
    # An override removes a key by setting it to null.
    written = {key: value for key, value in (written | override).items() if value is not None}
    written["name"] = naming.skill_name(written.get("name"), folder, warnings)
    origins = [str(skill_md)]
    if skill_yaml:
        origins.append(skill_yaml.name)
    if override:
        origins.append("its override")
    return written, instructions, " or ".join(origins)


def _decide_kind(folder: Path, files: dict[str, File], contents: _Contents, written: dict[str, Any]) -> KindName:
    has_scripts = any(name.startswith("scripts/") for name in contents.commands)
    # Beside a scripts folder, a run.py with no `run` is one more script.
    if "run.py" in files and not contents.run and not has_scripts:
        raise invalid(f"{files['run.py'].source} has no function `run`.", "Define `run(args)` or `run(args, ctx)`.")
    if _is_plan(written.get("steps")):
        if contents.run or has_scripts:
            raise invalid(f"{folder} has both `steps` and code.", "A composite skill only calls other skills.")
        return "composite"
    if contents.run:
        return "function"
    if has_scripts:
        return "script"
    return "instructions"


def _is_plan(steps: Any) -> bool:
    """Other tools list prose under `steps`, so only steps that name a skill count."""
    return isinstance(steps, list) and any(isinstance(step, dict) and "skill" in step for step in steps)


def _load_function(source: Source, contents: _Contents) -> None:
    assert contents.run
    _read_code(source, contents)
    source.parameters = _argument_schema(source.files, contents.parameters)
    for what, schema in (("its arguments", source.parameters), ("its result", source.settings.returns)):
        if unknown := ", ".join(list(keywords.unknown(schema))[:10]):
            source.warnings.append(f"In the schema of {what}, these are not JSON Schema and check nothing: {unknown}.")
    uses_pydantic = "pydantic" in map(code.package_of, source.python.imports)
    if uses_pydantic and "pydantic" not in map(requirements.name_of, source.requirements):
        source.requirements.append("pydantic>=2")
    lacks_a_schema = source.parameters is None or source.settings.returns is None
    source.typed = uses_pydantic and contents.run.annotated and lacks_a_schema
    if source.parameters is None and not source.typed and contents.run.takes_args:
        source.warnings.append("It has no schema, so it takes no arguments. Add schema.json or `parameters`.")


def _load_script(source: Source, contents: _Contents) -> None:
    _read_code(source, contents)
    for name, words in contents.commands.items():
        source.scripts[name] = scripts.PYTHON_MODULE if name in source.python.relative else words
    source.parameters = scripts.schema(list(contents.commands))


def _load_instructions(source: Source, contents: _Contents) -> None:
    if runnable := next(iter(contents.commands), None):
        source.warnings.append(f"It has no scripts/ folder, so {runnable} can be read but not run.")


def _load_composite(source: Source, contents: _Contents) -> None:
    source.parameters = _argument_schema(source.files, contents.parameters)


_LOADERS: dict[KindName, Callable[[Source, _Contents], None]] = {
    "function": _load_function,
    "script": _load_script,
    "instructions": _load_instructions,
    "composite": _load_composite,
}


def _read_code(source: Source, contents: _Contents) -> None:
    """Learn what the skill's Python imports and which packages it requires."""
    python_files = {
        name: file
        for name, file in source.files.items()
        if contents.commands.get(name) == scripts.PYTHON or (name.endswith(".py") and not is_test(name))
    }
    source.python = code.scan(python_files, list(source.files))
    if contents.requirements is None:
        source.requirements = _own_requirements(source, python_files)
    else:
        lines = contents.requirements if isinstance(contents.requirements, list) else [contents.requirements]
        source.requirements = requirements.parse("\n".join(map(str, lines)), "The override's `requirements`")
    own_packages = {name.partition("/")[0].removesuffix(".py") for name in source.files if name.endswith(".py")}
    for name in source.settings.preload:
        if code.package_of(name) in own_packages:
            raise invalid(f"`preload` names {name}, the skill's own code.", "Preload installed packages only.")
    source.warnings += [error.error.message for error in source.python.unreadable]


def _own_requirements(source: Source, python_files: dict[str, File]) -> list[str]:
    found = []
    for name in ("requirements.txt", "scripts/requirements.txt"):
        if path := find(source.files, name):
            found += requirements.read(path)
    for file in python_files.values():
        found += code.inline_requirements(file.source, source.warnings)
    return list(dict.fromkeys(found))


def _argument_schema(files: dict[str, File], short_form: Any) -> Schema | None:
    """The schema in schema.json or under `parameters`, if the skill has either."""
    path = find(files, "schema.json")
    if path and short_form is not None:
        raise invalid(f"{path.parent} has both schema.json and `parameters`.", "Keep one.")
    if path:
        schema = documents.parse_json(documents.read_text(path, "invalid_skill"), path, "invalid_skill")
    elif short_form is not None:
        schema = parameters.expand(short_form, "parameters")
    else:
        return None
    found = schema.get("type", "object") if isinstance(schema, dict) else schema
    if not isinstance(schema, dict) or found not in ("object", ["object"]):
        message = f"{path or '`parameters`'} does not describe an object, but {quote(found)}."
        raise invalid(message, 'Arguments are named, so its type must be "object".')
    return schema
