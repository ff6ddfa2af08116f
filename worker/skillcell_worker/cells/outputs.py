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
_NAMES_IN_WARNING = 5


class _Header(BaseModel):
    """What `supervisor/transfer.py` sends before each file, and once more at the end."""

    path: str = ""
    size: int = Field(0, ge=0)
    executable: bool = False
    skipped: bool = False
    end: bool = False


class OutputCollector:
    """Parses one call's output files as they arrive, masks secrets in them, and uploads them."""

    def __init__(self, begin_upload: Callable[[int], Upload], max_bytes: int, masker: Masker) -> None:
        self._masker = masker
        self.files: list[OutputFile] = []
        self.error: SkillcellError | None = None
        self._begin_upload = begin_upload
        self._bytes_left = max_bytes
        self._buffer = bytearray()
        self._header: _Header | None = None
        self._upload: Upload | None = None
        self._file_bytes_left = 0
        self._skipped: list[str] = []
        # True from the first byte until the header that marks the end.
        self._expecting_more = False

    def feed(self, data: bytearray) -> None:
        """Take the next bytes. After a failure they are dropped, so that the call can still run to its end."""
        if self.error:
            return
        self._expecting_more = True
        self._buffer += data
        try:
            while self._step():
                pass
        except SkillcellError as error:
            self.error = error
        except redis.RedisError as error:
            self.error = unavailable(error)

    def _step(self) -> bool:
        """Consume a header or some of a file. Returns False when nothing more can be done with the buffer."""
        if self._header is None:
            return self._read_header()
        count = min(self._file_bytes_left, len(self._buffer))
        if self._upload:
            self._upload.write(self._masker.feed(bytes(self._buffer[:count])))
        del self._buffer[:count]
        self._file_bytes_left -= count
        if self._file_bytes_left:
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
            # An empty header only announces that files will follow.
            del self._buffer[:end]
            return True
        try:
            text = self._masker.mask(bytes(self._buffer[wire.LENGTH.size : end]))
            header = _Header.model_validate(json.loads(text))
        except (ValueError, RecursionError) as error:
            raise _incomplete() from error
        del self._buffer[:end]
        self._expecting_more = not header.end
        if header.end:
            return False
        self._bytes_left -= header.size
        if self._bytes_left < 0 or len(self.files) >= limits.CALL_FILES or len(self._skipped) > limits.SCRATCH_INODES:
            message = f"The skill left more than {limits.CALL_FILES} files, or more bytes than its scratch space holds."
            raise SkillcellError("output_too_large", message, "Have it write fewer files, or one archive.")
        self._header = header
        self._file_bytes_left = header.size
        if header.skipped or not _is_plain_path(header.path):
            self._skipped.append(header.path)
        else:
            self._upload = self._begin_upload(header.size)
        return True

    def close(self) -> list[str]:
        """Stop collecting, and return warnings for the caller. Afterwards `error` is set if any file is missing."""
        if self._upload:
            with suppress(redis.RedisError):
                self._upload.abandon()
        try:
            check_distinct(file.path for file in self.files)
        except ValueError:
            self.files = []
            self.error = self.error or _incomplete()
        if self._expecting_more and not self.error:
            self.error = _incomplete()
        if not self._skipped:
            return []
        names = ", ".join(quote(path.encode(errors="replace").decode()) for path in self._skipped[:_NAMES_IN_WARNING])
        return [f"Only regular files with plain names come back. {len(self._skipped)} were left out: {names}."]


def _is_plain_path(path: str) -> bool:
    try:
        return relative_path(path) == path
    except ValueError:
        return False


def _incomplete() -> SkillcellError:
    return SkillcellError("invalid_result", "The skill's files could not all be collected.", "Tell its author.")
