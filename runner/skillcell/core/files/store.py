"""Streams files to and from the object store, a few megabytes at a time."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import obstore
import redis
from obstore.exceptions import BaseError
from obstore.store import LocalStore, ObjectStore, from_url

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.names import ID, NAME
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.files.records import FileRecords, StoredFile
from skillcell.core.settings import ServiceSettings

# The smallest part that S3 takes.
_PART_BYTES = 5 * limits.MB
_RANGE_BYTES = 2 * limits.MB


@contextmanager
def store_errors(what: str = "file store") -> Iterator[None]:
    """Turn an object store's exceptions into an `unavailable` error that names the store as `what`."""
    try:
        yield
    except (BaseError, OSError) as error:
        message = f"The {what} failed: {(str(error) or repr(error)).splitlines()[0]}"
        raise SkillcellError("unavailable", message, "Try again, or tell the operator.") from error


class Upload:
    """A file that is being stored. Nobody can read it before `finish`. `left` is the bytes that are still to come."""

    def __init__(self, objects: ObjectStore, records: FileRecords, tenant: str, agent: str, size: int) -> None:
        self.left = size
        self._objects, self._records = objects, records
        self._hash = hashlib.sha256()
        file_id = records.reserve(tenant, agent, size)
        self._file = StoredFile(id=file_id, tenant=tenant, agent=agent, size=size, sha256="")
        self._writer = obstore.open_writer(objects, _key(self._file), buffer_size=_PART_BYTES, max_concurrency=1)

    def write(self, data: bytes) -> None:
        self.left -= len(data)
        if self.left < 0:
            raise SkillcellError("invalid_request", "The file is longer than was announced.", "Send it again.")
        self._hash.update(data)
        with store_errors():
            self._writer.write(data)

    def finish(self, executable: bool = False) -> StoredFile:
        if self.left:
            raise SkillcellError("invalid_request", "The file is not as long as was announced.", "Send it again.")
        with store_errors():
            self._writer.close()
        file = self._file.model_copy(update={"sha256": self._hash.hexdigest(), "executable": executable})
        self._records.complete(file)
        return file

    def abandon(self) -> None:
        """Give the file's size back to its tenant's quota. Dropping the writer removes the parts that it staged."""
        del self._writer
        try:
            with suppress(FileNotFoundError):
                obstore.delete(self._objects, _key(self._file))  # `finish` may have failed after it was stored.
        except (BaseError, OSError):
            return  # The record stays, so that the sweep tries again.
        self._records.forget([self._file.id.encode()])


def open_object_store(settings: ServiceSettings) -> ObjectStore:
    with store_errors():
        if settings.files_url:
            return from_url(settings.files_url)
        return LocalStore(settings.state.resolve().parent / "files", mkdir=True)


class Files:
    """Stores, reads and deletes files, and keeps their records in step with the object store."""

    def __init__(self, connection: redis.Redis, cipher: Cipher, settings: ServiceSettings) -> None:
        self.records = FileRecords(connection, cipher, settings)
        self._objects = open_object_store(settings)

    def upload(self, tenant: str, agent: str, size: int) -> Upload:
        if size > limits.FILE_BYTES:
            raise SkillcellError("too_large", f"A file may hold {limits.FILE_BYTES // limits.MB} MB.", "Split it.")
        return Upload(self._objects, self.records, tenant, agent, size)

    def put(self, tenant: str, agent: str, data: bytes) -> StoredFile:
        upload = self.upload(tenant, agent, len(data))
        upload.write(data)
        return upload.finish()

    def read(self, file: StoredFile) -> Iterator[bytes]:
        """The file in pieces. The last is held back until the hash is checked, so nobody gets all of a changed file."""
        digest = hashlib.sha256()
        piece = b""
        # It is read by ranges, because a local store streams 8 KB at a time, which is several times slower.
        for start in range(0, file.size, _RANGE_BYTES):
            if piece:
                yield piece
            end = min(start + _RANGE_BYTES, file.size)
            with store_errors():
                piece = bytes(obstore.get_range(self._objects, _key(file), start=start, end=end))
            digest.update(piece)
            if len(piece) != end - start:
                break
        if digest.hexdigest() != file.sha256:
            raise SkillcellError("unavailable", f"File {file.id} was changed in the store.", kind="fatal")
        yield piece

    def remove_all(self, tenant: str) -> None:
        with store_errors():
            for page in obstore.list(self._objects, tenant):
                paths = [one["path"] for one in page]
                obstore.delete(self._objects, paths)
                self.records.forget([path.rpartition("/")[2].encode() for path in paths])

    def sweep(self) -> None:
        """Delete the files that have expired. A record goes after its bytes, so a failure leaves nothing orphaned."""
        while expired := self.records.expired():
            for stored_id, stored_tenant in expired:
                file_id, tenant = stored_id.decode(errors="replace"), stored_tenant.decode(errors="replace")
                # Anyone who can write to Redis could put `../` in these, so they are checked first.
                if ID.match(file_id) and NAME.match(tenant):
                    with store_errors(), suppress(FileNotFoundError):
                        obstore.delete(self._objects, f"{tenant}/{file_id}")
            self.records.forget([file_id for file_id, _ in expired])


def _key(file: StoredFile) -> str:
    return f"{file.tenant}/{file.id}"
