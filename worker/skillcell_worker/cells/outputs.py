"""Streams the files that a cell sends into the store. Nothing is written to the worker's own disk."""

import json
from collections.abc import Callable
from contextlib import suppress

import redis
from pydantic import BaseModel, Field

from skillcell import limits
from skillcell.contract import OutputFile, SkillcellError
from skillcell.contract.errors import quote
from skillcell.contract.files import URL_PREFIX, check_distinct, relative_path
from skillcell.core.files.store import Upload
from skillcell.core.redis_store.connection import unavailable
from skillcell_worker.egress.masking import Masker
from skillcell_worker.supervisor import wire

_HEADER_BYTES = 16 * limits.KB
_NAMED = 5


class _Header(BaseModel):
    path: str = ""
    size: int = Field(0, ge=0)
    executable: bool = False
    skipped: bool = False
    end: bool = False


class Outputs:
    def __init__(self, begin: Callable[[int], Upload], most_bytes: int, masker: Masker) -> None:
        self._masker = masker
        self.files: list[OutputFile] = []
        self.error: SkillcellError | None = None
        self._begin, self._bytes_left = begin, most_bytes
        self._buffer = bytearray()
        self._header: _Header | None = None
        self._upload: Upload | None = None
        self._left = 0
        self._skipped: list[str] = []
        self._open = False

    def feed(self, data: bytearray) -> None:
        """After a failure the rest is read and dropped, so that the call still ends in order."""
        if self.error:
            return
        self._open = True
        self._buffer += data
        try:
            while self._step():
                pass
        except SkillcellError as error:
            self.error = error
        except redis.RedisError as error:
            self.error = unavailable(error)

    def _step(self) -> bool:
        if self._header is None:
            return self._read_header()
        count = min(self._left, len(self._buffer))
        if self._upload:
            self._upload.write(self._masker.feed(bytes(self._buffer[:count])))
        del self._buffer[:count]
        self._left -= count
        if self._left:
            return False
        if self._upload:
            self._upload.write(self._masker.flush())
            file = self._upload.finish(self._header.executable)
            facts = file.model_dump(include={"size", "sha256", "executable"})
            self.files.append(OutputFile(path=self._header.path, ref=file.id, url=URL_PREFIX + file.id, **facts))
        self._header = self._upload = None
        return True

    def _read_header(self) -> bool:
        if len(self._buffer) < wire.LENGTH.size:
            return False
        end = wire.LENGTH.size + wire.LENGTH.unpack_from(self._buffer)[0]
        if end > _HEADER_BYTES:
            raise _incomplete()
        if len(self._buffer) < end:
            return False
        if end == wire.LENGTH.size:
            del self._buffer[:end]
            return True
        try:
            header = _Header.model_validate(json.loads(self._masker.whole(bytes(self._buffer[wire.LENGTH.size : end]))))
        except (ValueError, RecursionError) as error:
            raise _incomplete() from error
        del self._buffer[:end]
        self._open = not header.end
        if header.end:
            return False
        self._bytes_left -= header.size
        if self._bytes_left < 0 or len(self.files) >= limits.CALL_FILES or len(self._skipped) > limits.SCRATCH_INODES:
            message = f"The skill left more than {limits.CALL_FILES} files, or more bytes than its scratch space holds."
            raise SkillcellError("output_too_large", message, "Have it write fewer files, or one archive.")
        self._header, self._left = header, header.size
        if header.skipped or not _plain(header.path):
            self._skipped.append(header.path)
        else:
            self._upload = self._begin(header.size)
        return True

    def close(self) -> list[str]:
        """Returns warnings. `error` then says whether files are missing."""
        if self._upload:
            with suppress(redis.RedisError):
                self._upload.abandon()
        try:
            check_distinct(file.path for file in self.files)
        except ValueError:
            self.files, self._open = [], True
        if self._open and not self.error:
            self.error = _incomplete()
        if not self._skipped:
            return []
        names = ", ".join(quote(path.encode(errors="replace").decode()) for path in self._skipped[:_NAMED])
        return [f"Only regular files with plain names come back. {len(self._skipped)} were left out: {names}."]


def _plain(path: str) -> bool:
    try:
        return relative_path(path) == path
    except ValueError:
        return False


def _incomplete() -> SkillcellError:
    return SkillcellError("invalid_result", "The skill's files could not all be collected.", "Tell its author.")
