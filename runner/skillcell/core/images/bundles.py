"""What an agent may read of a skill: its instructions and references, from the signed image's own layer."""

import hashlib
import io
import re
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import did_you_mean, quote
from skillcell.contract.listing import BundledFile
from skillcell.contract.manifest import SKILL_DIR
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.documents import split_front_matter
from skillcell.core.registry.client import Registry

_TOP = SKILL_DIR.lstrip("/") + "/"
# Agents may read all files of a script skill. Of a function they may read only these, and not its code.
_READABLE_OF_FUNCTION = re.compile(r"(references?|assets)/.*|.*\.md", re.I)


class Bundles:
    """Lists and reads the files of verified releases. A skill's own files are its image's last layer."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._outline = lru_cache(256)(self._scan)

    @contextmanager
    def _layer(self, repository: str, digest: str) -> Iterator[tarfile.TarFile]:
        """Download a layer, check its digest, and open it as a stream. Nothing is unpacked."""
        with tempfile.SpooledTemporaryFile(limits.MB) as spool:
            self._registry.download(repository, digest, spool, 2 * limits.SKILL_FOLDER_BYTES)
            spool.seek(0)
            try:
                with tarfile.open(fileobj=spool, mode="r|gz") as archive:
                    yield archive
            except tarfile.TarError as error:
                raise SkillcellError("untrusted_image", "The skill's layer cannot be read.") from error

    def _scan(self, repository: str, digest: str) -> tuple[str, dict[str, BundledFile]]:
        """The layer's instructions, and its files by path."""
        instructions = ""
        files = {}
        with self._layer(repository, digest) as archive:
            for path, member in _members(archive):
                content: Any = archive.extractfile(member)
                if path.lower() == "skill.md" and member.size <= limits.DOCUMENT_BYTES:
                    content = io.BytesIO(content.read())
                    text = content.getvalue().decode("utf-8-sig", "replace").replace("\r\n", "\n")
                    instructions = split_front_matter(text)[1].strip()
                files[path] = BundledFile(
                    path=path, size=member.size, sha256=hashlib.file_digest(content, "sha256").hexdigest()
                )
        return instructions, files

    def instructions(self, release: VerifiedRelease) -> str:
        return self._outline(release.repository, release.layers[-1])[0]

    def files(self, release: VerifiedRelease) -> dict[str, BundledFile]:
        found = self._outline(release.repository, release.layers[-1])[1]
        if release.manifest.traits.runs_function:
            return {path: file for path, file in found.items() if _READABLE_OF_FUNCTION.fullmatch(path)}
        return dict(found)

    def read(self, release: VerifiedRelease, wanted: str) -> bytes:
        files = self.files(release)
        if wanted not in files:
            hint = did_you_mean(wanted, files) or f"GET /v1/skills/{release.ref.name} lists its files."
            raise SkillcellError("not_found", f"{release.ref.name} has no file {quote(wanted)} to read.", hint)
        if files[wanted].size > limits.REFERENCE_BYTES:
            message = f"{wanted} is larger than {limits.REFERENCE_BYTES // limits.MB} MB."
            raise SkillcellError("too_large", message, "Only the skill's own code can read it.")
        with self._layer(release.repository, release.layers[-1]) as archive:
            return next(_content(archive, member) for path, member in _members(archive) if path == wanted)


def _members(archive: tarfile.TarFile) -> Iterator[tuple[str, tarfile.TarInfo]]:
    for count, member in enumerate(archive):
        # The bounds are above a folder's own, because its layer also holds the compiled bytecode.
        if count > 3 * limits.SKILL_FOLDER_FILES or member.offset_data + member.size > 3 * limits.SKILL_FOLDER_BYTES:
            raise tarfile.TarError
        if member.isfile() and member.name.startswith(_TOP) and "/__pycache__/" not in member.name:
            yield member.name.removeprefix(_TOP), member


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = archive.extractfile(member)
    return file.read() if file else b""
