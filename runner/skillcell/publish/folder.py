"""Which files of a skill folder are packed."""

import fnmatch
import hashlib
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from skillcell import limits
from skillcell.contract import SkillcellError

_CLUTTER = (
    ".git",
    ".hg",
    ".svn",
    ".venv",
    "__pycache__",
    "*.pyc",
    ".*_cache",
    ".ds_store",
    "__macosx",
    "thumbs.db",
    "._*",
    "icon\r",
)
_SECRETS = (
    ".npmrc",
    ".pgpass",
    "credentials.json",
    ".env",
    ".env.*",
    "*.env",
    ".envrc",
    ".netrc",
    ".pypirc",
    ".git-credentials",
    ".ssh",
    ".aws",
    ".skillcell",
)
_IS_CLUTTER = re.compile("|".join(map(fnmatch.translate, _CLUTTER)), re.I)
_IS_SECRET = re.compile("|".join(map(fnmatch.translate, _SECRETS)), re.I)

_IS_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----(\s|\\n)+([A-Za-z0-9+/]{60}|Proc-Type)")
_KEY_BYTES = 64 * limits.KB


@dataclass(frozen=True)
class File:
    """A file that goes into a skill's image, and where it is on this machine."""

    source: Path
    executable: bool


def invalid(message: str, hint: str) -> SkillcellError:
    return SkillcellError("invalid_skill", message, hint)


def has_skill(folder: Path) -> bool:
    return any(entry.name.lower() == "skill.md" for entry in folder.iterdir())


def is_clutter(entry: Path) -> bool:
    return bool(_IS_CLUTTER.match(entry.name)) or os.path.exists(entry / "pyvenv.cfg")


def is_test(name: str) -> bool:
    return any(part in ("tests", "test", "conftest.py") or part.startswith("test_") for part in name.split("/"))


def find(files: dict[str, File], *names: str) -> Path | None:
    """A file by one of its names, however that is capitalised."""
    found = [name for name in files if name.lower() in names]
    if len(found) > 1:
        raise invalid(f"The folder has both {found[0]} and {found[1]}.", "Keep one.")
    return files[found[0]].source if found else None


def list_files(folder: Path, warnings: list[str]) -> dict[str, File]:
    """Regular files by path in the image. A link within the folder is packed as a copy of its target."""
    root = folder.resolve()
    files = {}
    size = 0
    for count, (name, source) in enumerate(_walk(root, root, "", (root,), warnings), 1):
        status = source.stat()
        size += status.st_size
        if stat.S_ISREG(status.st_mode) and status.st_size < _KEY_BYTES and _IS_KEY.search(source.read_bytes()):
            warnings.append(f"{name} is left out: it holds a private key.")
        elif stat.S_ISREG(status.st_mode):
            files[name] = File(source, bool(status.st_mode & 0o100))
        if count > limits.SKILL_FOLDER_FILES or size > limits.SKILL_FOLDER_BYTES:
            most = f"{limits.SKILL_FOLDER_FILES} files or {limits.SKILL_FOLDER_BYTES // limits.MB} MB"
            raise invalid(f"{folder} holds more than {most}.", "Move what the skill does not need out of it.")
    return dict(sorted(files.items()))


def _walk(
    root: Path, folder: Path, prefix: str, above: tuple[Path, ...], warnings: list[str]
) -> Iterator[tuple[str, Path]]:
    """Yield each entry's path in the image and on this machine. `above` is the folders that led here."""
    for entry in sorted(folder.iterdir()):
        if is_clutter(entry):
            continue
        name = prefix + entry.name
        target = Path(os.path.realpath(entry))
        # In an image layer, a name that starts with `.wh.` deletes a file of the layers below.
        if (
            re.search("[\x00-\x1f\ud800-\udfff]", name)
            or entry.name.startswith(".wh.")
            or len(above) > limits.DOCUMENT_DEPTH
        ):
            raise invalid(f"The path {name!a} cannot be in an image.", "Rename it.")
        if not target.is_relative_to(root) or not target.exists() or target in above:
            warnings.append(f"{name} is left out: it links to something that is not a part of the folder.")
        elif any(
            _IS_SECRET.match(part) or _IS_CLUTTER.match(part) for part in (entry.name, *target.relative_to(root).parts)
        ):
            warnings.append(f"{name} is left out: such a file may hold secrets.")
        elif target.is_dir():
            # Folders count towards the limit on files too, because links can multiply them.
            yield name, target
            yield from _walk(root, target, name + "/", (*above, target), warnings)
        else:
            yield name, target


def content_hash(files: dict[str, File]) -> str:
    total = hashlib.sha256()
    for name, file in files.items():
        with file.source.open("rb") as content:
            total.update(f"{name}\0{file.executable}\0".encode() + hashlib.file_digest(content, "sha256").digest())
    return total.hexdigest()
