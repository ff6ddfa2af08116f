"""An agent's client."""

import hashlib
import os
from base64 import b64encode
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic import ValidationError
from pydantic_core import from_json

from skillcell import limits
from skillcell.client.connection import Connection, refusal
from skillcell.contract import Envelope, InputFile, OutputFile, SkillcellError
from skillcell.contract.files import URL_PREFIX, relative_path

# Smaller files travel in the call itself.
_INLINE_BYTES = 4 * limits.KB

# A local file or folder, a file as the API takes it, or an earlier call's output.
Attachment = Path | str | InputFile | OutputFile | dict[str, Any]


class Client(Connection):
    """Calls skills. A refusal or a failure is an envelope too; only trouble with the request itself raises."""

    def __init__(self, url: str | None = None, token: str | None = None, *, agent: str | None = None) -> None:
        super().__init__(url, token)
        if agent:
            self._http.headers["Skillcell-Agent"] = quote(agent)

    def call(
        self,
        skill: str,
        args: dict[str, Any] | None = None,
        *,
        version: str | None = None,
        context: dict[str, Any] | None = None,
        files: Iterable[Attachment] = (),
        dry_run: bool = False,
        idempotency_key: str | None = None,
        queue_timeout_s: float | None = None,
        wait_s: float = 30,
    ) -> Envelope:
        """Waits up to `wait_s`. After that the envelope's status is `queued` or `running`."""
        attached = [
            one for file in files for one in (self.attach(Path(file)) if isinstance(file, Path | str) else [file])
        ]
        body: dict[str, Any] = {
            "skill": skill,
            "args": {} if args is None else args,
            "version": version,
            "context": context or {},
        }
        body |= {"idempotency_key": idempotency_key, "queue_timeout_s": queue_timeout_s}
        return self._envelope("POST", "/v1/calls", {**body, "files": attached, "dry_run": dry_run, "wait_s": wait_s})

    def wait(self, call_id: str, wait_s: float = 30) -> Envelope:
        return self._envelope("GET", f"/v1/calls/{_segment(call_id)}", wait_s=wait_s)

    def cancel(self, call_id: str) -> Envelope:
        return self._envelope("POST", f"/v1/calls/{_segment(call_id)}/cancel")

    def skills(self) -> list[dict[str, Any]]:
        """The skills that this agent may call."""
        return list(self.request("GET", "/v1/skills")["skills"])

    def describe(self, skill: str, version: str | None = None) -> dict[str, Any]:
        """A skill with its instructions, and the files of it that can be read."""
        return dict(self.request("GET", f"/v1/skills/{_segment(skill)}", version=version))

    def read(self, skill: str, path: str, version: str | None = None) -> bytes:
        return b"".join(self.chunks(f"/v1/skills/{_segment(skill)}/files/{_segment(path)}", version=version))

    def upload(self, source: Path | bytes) -> str:
        """Returns the `ref` by which calls take the file."""
        if isinstance(source, Path):
            with source.open("rb") as file:
                return self._upload(file)
        return self._upload(source)

    def _upload(self, content: Iterable[bytes] | bytes) -> str:
        with self.stream("POST", URL_PREFIX.rstrip("/"), content=content) as response:
            response.read()
        if not response.is_success:
            raise refusal(response)
        return str(from_json(response.content)["ref"])

    def attach(self, source: Path, path: str | None = None) -> list[dict[str, Any]]:
        """A local file or folder as a call's `files`, at `path` or under its own name."""
        found = list(_tree(source, Path(os.path.abspath(source)).name if path is None else path))
        return [
            {"path": name, "executable": bool(file.stat().st_mode & 0o100)}
            | (
                {"ref": self.upload(file)}
                if file.stat().st_size > _INLINE_BYTES
                else {"base64": b64encode(file.read_bytes())}
            )
            for name, file in found
        ]

    def download(self, file: OutputFile) -> bytes:
        return b"".join(self._pieces(file))

    def save(self, file: OutputFile, folder: Path) -> Path:
        """Writes an output below `folder`, whole or not at all."""
        target = folder / relative_path(file.path)
        if not target.resolve().is_relative_to(folder.resolve()):
            raise SkillcellError("conflict", f"{target} leads out of {folder}.", "Save to another folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{file.ref[-16:]}.partial")
        try:
            with open(
                os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if file.executable else 0o666), "wb"
            ) as out:
                out.writelines(self._pieces(file))
            return partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def _pieces(self, file: OutputFile) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for piece in self.chunks(URL_PREFIX + _segment(file.ref)):
            digest.update(piece)
            yield piece
        if digest.hexdigest() != file.sha256:
            raise SkillcellError("unavailable", f"{file.path} arrived damaged.", "Download it again.")

    def _envelope(self, method: str, path: str, body: object = None, **params: Any) -> Envelope:
        with self.stream(method, path, body, **params) as response:
            try:
                return Envelope.model_validate_json(response.read())
            except ValidationError:
                raise refusal(response) from None


def _segment(text: str) -> str:
    return quote(text, safe="")


def _tree(source: Path, path: str) -> Iterator[tuple[str, Path]]:
    if not source.is_dir():
        yield path, source
        return
    for count, file in enumerate(sorted(one for one in source.rglob("*") if one.is_file() or one.is_symlink()), 1):
        if not (file.is_file() and file.resolve().is_relative_to(source.resolve())):
            raise SkillcellError("invalid_request", f"{file} links to no file in {source}.", "Replace it with a copy.")
        if count > limits.CALL_FILES:
            raise SkillcellError("too_large", f"{source} has over {limits.CALL_FILES} files.", "Send an archive.")
        yield f"{path.rstrip('/') or '.'}/{file.relative_to(source).as_posix()}", file
