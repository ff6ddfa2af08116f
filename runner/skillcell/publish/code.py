"""What can be learnt of a skill's Python by parsing it."""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from skillcell.publish.folder import File, invalid


@dataclass(frozen=True)
class Entry:
    """The `run` function."""

    takes_args: bool
    # Whether its annotations name something that could be a pydantic model.
    annotated: bool


def parse(path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes(), path.name)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = f" line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise invalid(f"{path}{line} is not valid Python: {getattr(error, 'msg', error)}.", "Fix it.") from error


def entry(path: Path) -> Entry:
    module = parse(path)
    defined = [n for n in module.body if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef) and n.name == "run"]
    if not defined:
        bound = {node.id for node in ast.walk(module) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        bound |= {node.asname or node.name for node in ast.walk(module) if isinstance(node, ast.alias)}
        if "run" in bound:
            return Entry(takes_args=True, annotated=True)
        raise invalid(f"{path} has no function `run`.", "Define `run(args)` or `run(args, ctx)`.")
    arguments = defined[-1].args
    positional = arguments.posonlyargs + arguments.args
    if len(positional) - len(arguments.defaults) > 2 or None in arguments.kw_defaults:
        raise invalid(f"`run` in {path} takes other parameters.", "Define `run(args)` or `run(args, ctx)`.")
    annotations = [defined[-1].returns, *(argument.annotation for argument in positional[:1])]
    return Entry(bool(positional), any(annotations))


def imports(files: dict[str, File]) -> list[str]:
    """What the skill's modules import from outside the folder, as `module` and `module:name`."""
    modules = {name: file for name, file in files.items() if name.endswith(".py") and not _is_test(name)}
    own = {part.removesuffix(".py") for name in modules for part in name.split("/")}
    found = {name for file in modules.values() for name in _imported(parse(file.source))}
    return sorted(name for name in found if package_of(name) not in own)


def package_of(imported: str) -> str:
    return imported.partition(":")[0].partition(".")[0]


def _is_test(name: str) -> bool:
    return any(part in ("tests", "test", "conftest.py") or part.startswith("test_") for part in name.split("/"))


def _imported(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
            yield from (f"{node.module}:{alias.name}" for alias in node.names if alias.name != "*")
