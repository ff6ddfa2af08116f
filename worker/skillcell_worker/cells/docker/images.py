"""Pulls images to the engine by digest, and removes those that are no longer used."""

import base64
import os
import time
from contextlib import suppress
from pathlib import Path

from docker import APIClient
from docker.errors import APIError, NotFound
from pydantic_core import from_json, to_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.home import write_private
from skillcell_worker.cells.docker.errors import engine_errors
from skillcell_worker.images import ImageSource

# An engine says nothing while it unpacks a large layer.
_PULL_SILENCE_S = 120


class ImageCache:
    """The images that this worker has on the engine.

    Each has a marker file in `folder`, named after its digest. The file holds the image's name, and was last modified
    when the image was last started.
    """

    def __init__(self, api: APIClient, source: ImageSource, folder: Path, idle_s: float) -> None:
        self._api = api
        self._source = source
        self._folder = folder
        self._idle_s = idle_s

    def use(self, release: VerifiedRelease) -> str:
        """Record a use of the release's image, and return the name to run it by."""
        name = f"{self._source.name(release)}@{release.ref.digest}"
        marker = self._folder / release.ref.digest.partition(":")[2]
        try:
            os.utime(marker)
        except FileNotFoundError:
            write_private(marker, name)
        return name

    def pull(self, release: VerifiedRelease) -> None:
        """The engine checks every layer against the digest. docker-py's own `pull` is not used: it has no timeout."""
        deadline = time.monotonic() + limits.PULL_S
        with (
            engine_errors("pull an image"),
            self._api.post(
                f"{self._api.base_url}/v{self._api.api_version}/images/create",
                params={"fromImage": self._source.name(release), "tag": release.ref.digest},
                headers={"X-Registry-Auth": self._auth_header(release)},
                stream=True,
                timeout=_PULL_SILENCE_S,
            ) as response,
        ):
            for line in filter(None, response.iter_lines()):
                progress = from_json(line)
                problem = progress.get("error")
                if not problem and not response.ok:
                    problem = progress.get("message")
                if problem or time.monotonic() > deadline:
                    message = f"The image of {release.manifest.label} could not be pulled: {problem or 'too slow'}."
                    raise SkillcellError("unavailable", message, "Check that the engine reaches the registry.")

    def _auth_header(self, release: VerifiedRelease) -> str:
        return base64.urlsafe_b64encode(to_json(self._source.pull_credentials(release))).decode()

    def remove_unused(self) -> None:
        with engine_errors("remove an image"):
            for marker in self._folder.glob("?" * 64):
                # The engine refuses to remove an image that a container uses. Its marker then stays.
                with suppress(FileNotFoundError, APIError):
                    if time.time() - marker.stat().st_mtime > self._idle_s:
                        with suppress(NotFound):
                            self._api.remove_image(marker.read_text())
                        marker.unlink()
