"""Pulls images to the engine by digest, and removes those that are no longer used or do not fit."""

import base64
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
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


@dataclass(frozen=True)
class _Image:
    """An image on the engine. Its size includes the layers that it shares with others."""

    marker: Path
    tenant: str
    id: str
    size: int
    layers: tuple[str, ...]


# The bytes of each part of an image, under a key that is the same in all the images that share that part.
_Parts = dict[object, int]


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
        # By marker. An image never changes, so the engine is asked about it only once.
        self._inspected: dict[Path, _Image] = {}
        # By image id. The engine takes long to work these out, so it is asked only when the images have changed.
        self._shared_sizes: dict[str, int] = {}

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
        # A long pull must not make the image look unused before its cell has started.
        self.use(release)

    def _auth_header(self, release: VerifiedRelease) -> str:
        return base64.urlsafe_b64encode(to_json(self._source.pull_credentials(release))).decode()

    def remove_unused(self) -> None:
        with engine_errors("remove an image"):
            for marker in self._folder.glob("?" * 64):
                # The engine refuses to remove an image that a container uses. Its marker then stays.
                with suppress(FileNotFoundError, APIError):
                    if time.time() - marker.stat().st_mtime > self._idle_s:
                        self._remove(marker)

    def shrink_to(self, max_bytes: int) -> None:
        """Remove unused images until the rest fit, the least recently used of the tenant that holds most first."""
        with engine_errors("remove an image"):
            images = self._images()
            if sum(image.size for image in images) <= max_bytes:
                return
            parts = self._parts(images)
            held: dict[str, set[_Image]] = defaultdict(set)
            for image in images:
                held[image.tenant].add(image)
            removable = sorted(images, key=lambda image: image.marker.stat().st_mtime)
            while removable and _disk_bytes(parts.values()) > max_bytes:
                sizes = {tenant: _disk_bytes(parts[image] for image in its) for tenant, its in held.items()}
                # Of equal ones `max` gives the first, which is the least recently used.
                image = max(removable, key=lambda image: sizes[image.tenant])
                removable.remove(image)
                # An image that was just pulled or started may not have its container yet.
                if time.time() - image.marker.stat().st_mtime > limits.START_S:
                    with suppress(APIError):
                        self._remove(image.marker)
                        held[image.tenant].remove(image)
                        del parts[image]

    def _images(self) -> list[_Image]:
        found = {}
        for marker in self._folder.glob("?" * 64):
            # A marker is written before its image is pulled.
            with suppress(FileNotFoundError, NotFound):
                found[marker] = self._inspected.get(marker) or self._inspect(marker)
        self._inspected = found
        return list(found.values())

    def _inspect(self, marker: Path) -> _Image:
        name = marker.read_text()
        details = self._api.inspect_image(name)
        tenant = name.split("/")[-2]
        return _Image(marker, tenant, details["Id"], details["Size"], tuple(details["RootFS"].get("Layers", ())))

    def _parts(self, images: list[_Image]) -> dict[_Image, _Parts]:
        """Split each image into its own layers and those that it shares, so that a common base counts once."""
        if self._shared_sizes.keys() != {image.id for image in images}:
            self._shared_sizes = self._ask_shared_sizes(images)
        users = Counter(base for image in images for base in _bases(image))
        parts: dict[_Image, _Parts] = {}
        for image in images:
            shared_size = min(self._shared_sizes[image.id], image.size)
            base = max((base for base in _bases(image) if users[base] > 1), key=len, default=image.layers)
            parts[image] = {image.id: image.size - shared_size, (base, shared_size): shared_size}
        return parts

    def _ask_shared_sizes(self, images: list[_Image]) -> dict[str, int]:
        """The list of images has these only from API 1.42. docker-py's own `df` cannot ask for images alone."""
        response = self._api.get(
            f"{self._api.base_url}/v{self._api.api_version}/system/df",
            params={"type": "image"},
            timeout=limits.ENGINE_S,
        )
        response.raise_for_status()
        sizes = {one["Id"]: one["SharedSize"] for one in response.json().get("Images") or ()}
        # The engine says -1 for a size that it does not know.
        return {image.id: max(sizes.get(image.id, 0), 0) for image in images}

    def _remove(self, marker: Path) -> None:
        with suppress(NotFound):
            self._api.remove_image(marker.read_text())
        marker.unlink()
        self._inspected.pop(marker, None)


def _bases(image: _Image) -> list[tuple[str, ...]]:
    """Images share a layer on disk only if they also share all the layers under it."""
    return [image.layers[: count + 1] for count in range(len(image.layers))]


def _disk_bytes(images: Iterable[_Parts]) -> int:
    return sum({key: size for parts in images for key, size in parts.items()}.values())
