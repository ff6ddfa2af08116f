"""An agent's operations on files."""

import hashlib
import io
import os
from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from skillcell import limits
from skillcell.client.operations import ApiRequest, Operation, segment
from skillcell.contract import OutputFile, SkillcellError
from skillcell.contract.files import URL_PREFIX, relative_path

# Smaller files travel in the call itself.
_INLINE_BYTES = 4 * limits.KB


def upload(source: Path | bytes) -> Operation[str]:
    """Returns the `ref` by which calls take the file."""
    return str((yield ApiRequest("POST", URL_PREFIX.rstrip("/"), source)).json()["ref"])


def attach(source: Path, path: str | None = None) -> Operation[list[dict[str, Any]]]:
    """A local file or folder as a call's `files`, at `path` or under its own name."""
    attached = []
    for name, file in list(_walk(source, Path(os.path.abspath(source)).name if path is None else path)):
        status = file.stat()
        entry: dict[str, Any] = {"path": name, "executable": bool(status.st_mode & 0o100)}
        if status.st_size > _INLINE_BYTES:
            entry["ref"] = yield from upload(file)
        else:
            entry["base64"] = b64encode(file.read_bytes()).decode()
        attached.append(entry)
    return attached


def download(file: OutputFile) -> Operation[bytes]:
    """The content of an output, checked against its hash."""
    content = io.BytesIO()
    yield from _copy(file, content)
    return content.getvalue()


def save(file: OutputFile, folder: Path) -> Operation[Path]:
    """Writes an output below `folder`, whole or not at all."""
    target = folder / relative_path(file.path)
    if not target.resolve().is_relative_to(folder.resolve()):
        raise SkillcellError("conflict", f"{target} leads out of {folder}.", "Save to another folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{os.urandom(8).hex()}.partial")
    mode = 0o777 if file.executable else 0o666
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as out:
            yield from _copy(file, out)
        return partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _copy(file: OutputFile, target: IO[bytes]) -> Operation[None]:
    digest = hashlib.sha256()

    def sink(piece: bytes) -> None:
        digest.update(piece)
        target.write(piece)

    (yield ApiRequest("GET", URL_PREFIX + segment(file.ref), sink=sink)).checked()
    if digest.hexdigest() != file.sha256:
        raise SkillcellError("unavailable", f"{file.path} arrived damaged.", "Download it again.")


def _walk(source: Path, path: str) -> Iterator[tuple[str, Path]]:
    """Each file at or under `source`, with the path that it gets in the call."""
    if not source.is_dir():
        yield path, source
        return
    for count, file in enumerate(sorted(one for one in source.rglob("*") if one.is_file() or one.is_symlink()), 1):
        if not (file.is_file() and file.resolve().is_relative_to(source.resolve())):
            raise SkillcellError("invalid_request", f"{file} links to no file in {source}.", "Replace it with a copy.")
        if count > limits.CALL_FILES:
            raise SkillcellError("too_large", f"{source} has over {limits.CALL_FILES} files.", "Send an archive.")
        yield f"{path.rstrip('/') or '.'}/{file.relative_to(source).as_posix()}", file
