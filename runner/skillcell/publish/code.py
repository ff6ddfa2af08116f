"""What can be learnt of a skill's Python by parsing it."""

import ast
import re
import sys
import tomllib
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from skillcell.contract import SkillcellError
from skillcell.publish import requirements
from skillcell.publish.folder import File, invalid

# https://peps.python.org/pep-0723/
_METADATA = re.compile(r"^# /// script *\n((?:#(?: .*)?\n)+?)# /// *$", re.M)
_OPENING = re.compile(r"^[ \t]*#\s?///\s?script\s*?$", re.M)


@dataclass(frozen=True)
class RunFunction:
    """The signature of the function `run` in a skill's run.py."""

    takes_args: bool
    # Whether its annotations name something that could be a pydantic model.
    annotated: bool


@dataclass
class PythonScan:
    """What parsing a skill's Python files shows of their imports."""

    # What comes from outside the folder, as `module` and `module:name`, with the first file that imports it.
    imports: dict[str, str] = field(default_factory=dict)
    # The skill's own modules that it imports, and that have a standard module's name.
    shadows: set[str] = field(default_factory=set)
    # Files with relative imports, which run only as modules.
    relative: set[str] = field(default_factory=set)
    # An error for each file that is not valid Python.
    unreadable: list[SkillcellError] = field(default_factory=list)


def parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), path.name)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = f" line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise invalid(f"{path}{line} is not valid Python: {getattr(error, 'msg', error)}.", "Fix it.") from error


def find_run(path: Path) -> RunFunction | None:
    module = parse(path)
    defined = [n for n in module.body if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef) and n.name == "run"]
    if not defined:
        # It may be imported or assigned. Its signature is then unknown, so assume the most.
        bound = {node.id for node in ast.walk(module) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        bound |= {node.asname or node.name for node in ast.walk(module) if isinstance(node, ast.alias)}
        return RunFunction(takes_args=True, annotated=True) if "run" in bound else None
    arguments = defined[-1].args
    positional = arguments.posonlyargs + arguments.args
    if len(positional) - len(arguments.defaults) > 2 or None in arguments.kw_defaults:
        raise invalid(f"`run` in {path} takes other parameters.", "Define `run(args)` or `run(args, ctx)`.")
    annotations = [defined[-1].returns, *(argument.annotation for argument in positional[:1])]
    return RunFunction(takes_args=bool(positional), annotated=any(annotations))


def scan(modules: dict[str, File], all_files: list[str]) -> PythonScan:
    code = PythonScan()
    own = {part.removesuffix(".py") for name in all_files if name.endswith(".py") for part in name.split("/")}
    for name, file in modules.items():
        try:
            nodes = list(ast.walk(parse(file.source)))
        except SkillcellError as error:
            code.unreadable.append(error)
            continue
        if any(isinstance(node, ast.ImportFrom) and node.level for node in nodes):
            code.relative.add(name)
        for imported in (one for node in nodes for one in _imported(node)):
            package = package_of(imported)
            if package not in own:
                code.imports.setdefault(imported, name)
            elif package in sys.stdlib_module_names:
                code.shadows.add(package)
    return code


def package_of(imported: str) -> str:
    return imported.partition(":")[0].partition(".")[0]


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module, *(f"{node.module}:{alias.name}" for alias in node.names if alias.name != "*")]
    return []


def inline_requirements(path: Path, notes: list[str]) -> list[str]:
    """The dependencies in a script's PEP 723 block."""
    text = path.read_text("utf-8-sig", "replace")
    block = _METADATA.search(text)
    if not block:
        if _OPENING.search(text):
            notes.append(
                f"The `# /// script` block of {path.name} is ignored: each line must start with '# ', up to `# ///`."
            )
        return []
    try:
        listed = tomllib.loads(re.sub(r"^# ?", "", block[1], flags=re.M)).get("dependencies", [])
        return requirements.parse("\n".join(listed if isinstance(listed, list) else [listed]), f"{path}, dependencies")
    except (tomllib.TOMLDecodeError, TypeError) as error:
        raise invalid(f"The `# /// script` block of {path} is not valid: {error}.", "See PEP 723.") from error


# Parsing a skill's code would otherwise print Python's warnings about its string escapes to the admin.
warnings.filterwarnings("ignore", message=".*invalid (octal )?escape sequence")
