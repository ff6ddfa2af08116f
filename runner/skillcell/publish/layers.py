"""Image layers that depend on nothing but their files' paths, bytes and executable bits."""

import gzip
import hashlib
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path, PurePosixPath

from pydantic import BaseModel
from uv import find_uv_bin

from skillcell.contract import SkillcellError
from skillcell.core.registry import oci

# A file's bytecode can depend on what the same process compiled before it, so batches have a fixed size.
_FILES_PER_PROCESS = 200

_COMPILE = """
import os, py_compile, sys
for path in sys.argv[2:]:
    try:
        mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
        py_compile.compile(path, None, os.path.join(sys.argv[1], path), True, 0, mode)
    except py_compile.PyCompileError:
        pass
"""


class Layer(BaseModel):
    """One layer of an image."""

    descriptor: oci.Descriptor
    diff_id: str
    # Its archive on this machine. A layer that is already in the registry has none.
    path: Path | None = None
    # The top-level modules that it provides.
    modules: tuple[str, ...] = ()


@cache
def _interpreter(version: str) -> str:
    if version == f"{sys.version_info.major}.{sys.version_info.minor}":
        return sys.executable
    found = subprocess.run([find_uv_bin(), "python", "find", "--system", version], capture_output=True, text=True)
    if found.returncode:
        message = f"The base has Python {version}, and this machine has none to compile for it."
        raise SkillcellError("unavailable", message, f"Install one, such as with `uv python install {version}`.")
    return found.stdout.strip()


def compile_bytecode(root: Path, mounted_at: str, version: str, skip: str = "") -> None:
    """A cell's root is read-only, so whatever is not compiled here is compiled on every call."""
    relative = (path.relative_to(root) for path in root.rglob("*.py") if path.is_file())
    paths = sorted(str(path) for path in relative if "tests" not in path.parts and str(path) != skip)

    def run(batch: list[str]) -> None:
        command = [_interpreter(version), "-P", "-S", "-W", "ignore", "-c", _COMPILE, mounted_at, *batch]
        subprocess.run(command, cwd=root, env={"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}, check=True)

    batches = (paths[at : at + _FILES_PER_PROCESS] for at in range(0, len(paths), _FILES_PER_PROCESS))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, batches))


def pack(root: Path, mounted_at: str, archive: Path) -> Layer:
    top = PurePosixPath(mounted_at.lstrip("/"))
    with (
        archive.open("wb") as raw,
        gzip.GzipFile("", "wb", 1, raw, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w|", format=tarfile.PAX_FORMAT, bufsize=256 * 1024) as tar,
    ):
        for folder in reversed([top, *top.parents[:-1]]):
            _add(tar, str(folder), root)
        for path in sorted(root.rglob("*")):
            _add(tar, str(top / path.relative_to(root).as_posix()), path)
    with archive.open("rb") as packed, gzip.open(archive) as unpacked:
        digest, diff_id = (f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}" for file in (packed, unpacked))
    descriptor = oci.Descriptor(mediaType=oci.LAYER, digest=digest, size=archive.stat().st_size)
    names = {
        path.name if path.is_dir() else path.name.partition(".")[0]
        for path in root.iterdir()
        if path.suffix in ("", ".py", ".so")
    }
    modules = tuple(sorted(name for name in names if name.isidentifier()))
    return Layer(descriptor=descriptor, diff_id=diff_id, path=archive, modules=modules)


def _add(tar: tarfile.TarFile, name: str, path: Path) -> None:
    entry = tarfile.TarInfo(name)
    status = path.stat()
    entry.mode = 0o755 if status.st_mode & 0o100 else 0o644
    if path.is_dir():
        entry.type = tarfile.DIRTYPE
        tar.addfile(entry)
        return
    entry.size = status.st_size
    with path.open("rb") as content:
        tar.addfile(entry, content)
