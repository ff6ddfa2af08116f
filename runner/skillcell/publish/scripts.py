"""Which files of a skill can be run, and by what."""

import re
import shlex
from pathlib import PurePosixPath

from skillcell.contract.manifest import Schema
from skillcell.publish.folder import File, is_test

# A script's command is the words that go before its path. These three do not name an interpreter.
PYTHON: tuple[str, ...] = ()
PYTHON_MODULE = ("-m",)
BINARY = ("env",)

_BY_EXTENSION = {
    ".sh": "bash",
    ".bash": "bash",
    ".zsh": "zsh",
    ".js": "node",
    ".mjs": "node",
    ".cjs": "node",
    ".rb": "ruby",
    ".pl": "perl",
    ".php": "php",
    ".r": "Rscript",
    ".ps1": "pwsh",
}
_PYTHON_PROGRAM = re.compile(r"python[0-9.]*|uv")


def commands(files: dict[str, File]) -> dict[str, tuple[str, ...]]:
    """The command of each file that can be run, by its path."""
    return {name: words for name, file in files.items() if (words := _command(name, file)) is not None}


def is_python(command: tuple[str, ...]) -> bool:
    return command in (PYTHON, PYTHON_MODULE)


def _command(name: str, file: File) -> tuple[str, ...] | None:
    path = PurePosixPath(name)
    if path.name == "__init__.py" or (is_test(name) and path.parts[0] != "scripts") or "node_modules" in path.parts:
        return None
    if path.suffix == ".py":
        return PYTHON
    with file.source.open("rb") as content:
        first = content.readline(256).decode("utf-8-sig", "replace")
    if first.startswith("#!") and (words := _shebang(first[2:])):
        return PYTHON if _PYTHON_PROGRAM.fullmatch(words[0]) else words
    if path.parts[0] == "scripts" and file.executable and first.startswith("\x7fELF"):
        return BINARY
    interpreter = _BY_EXTENSION.get(path.suffix.lower())
    # Outside scripts/, a file such as a .js with no shebang is most likely a part of a web page.
    if interpreter and (path.parts[0] == "scripts" or interpreter == "bash"):
        return (interpreter,)
    return None


def _shebang(line: str) -> tuple[str, ...]:
    try:
        words = shlex.split(line)
    except ValueError:
        return ()
    if words and PurePosixPath(words[0]).name == "env":
        words = words[2:] if words[1:2] == ["-S"] else words[1:]
    # Only the interpreter's name is kept, because the base may have it in another folder than its author's machine.
    return (PurePosixPath(words[0]).name, *words[1:]) if words else ()


def schema(scripts: list[str]) -> Schema:
    return {
        "type": "object",
        "properties": {
            "script": {"type": "string", "enum": sorted(scripts, key=lambda name: not name.startswith("scripts/"))},
            "argv": {
                "type": "array",
                "items": {"type": "string", "pattern": "^[^\\x00]*$"},
                "description": "Its arguments, one an item. No shell reads them.",
            },
            "stdin": {"type": "string"},
            "module": {"type": "boolean", "description": "Run a Python script as `python -m` would."},
        },
        "required": ["script"],
    }
