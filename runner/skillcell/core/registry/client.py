"""A client for the OCI distribution API. Whatever it reads is capped in bytes and time, and checked by digest."""

import copy
import hashlib
import io
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import urlsplit

import httpx2
from pydantic_core import from_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.registry import oci
from skillcell.core.registry.transport import body, exchange, too_slow
from skillcell.core.registry.transport import http_client as http_client

# Takes scopes such as `repository:acme/skill:pull`, and returns the value of the Authorization header.
Authoriser = Callable[[Sequence[str]], str]

_ACCEPT = ", ".join((oci.MANIFEST, oci.DOCKER_MANIFEST, oci.INDEX, oci.DOCKER_INDEX))
_REDIRECTS = 3
# How registries say that they have no referrers API.
_UNSUPPORTED = (400, 404, 405, 406)


def image_name(url: str, repository: str) -> str:
    """What engines and cosign call a repository of the registry at `url`."""
    parts = urlsplit(url)
    return f"{parts.netloc}{parts.path.rstrip('/')}/{repository}"


class Registry:
    """Reads and writes the manifests and blobs of one registry. The path of `url` is a prefix for every repository."""

    def __init__(self, url: str, authorise: Authoriser, ca_file: Path | None = None) -> None:
        self._url, self._authorise = url, authorise
        self._http = http_client(urlsplit(url)._replace(path="").geturl(), ca_file)
        self._deadline = math.inf

    def within(self, seconds: float) -> Self:
        """A copy of this client whose requests, all together, must end within `seconds`."""
        limited = copy.copy(self)
        limited._deadline = min(self._deadline, time.monotonic() + seconds)
        return limited

    def _name(self, repository: str) -> str:
        return image_name(self._url, repository).partition("/")[2]

    def scope(self, repository: str, push: bool = False) -> str:
        return f"repository:{self._name(repository)}:{'pull,push' if push else 'pull'}"

    def _is_own(self, url: httpx2.URL) -> bool:
        return (url.scheme, url.netloc) == (self._http.base_url.scheme, self._http.base_url.netloc)

    @contextmanager
    def _send(
        self,
        method: str,
        url: str,
        scopes: Sequence[str],
        seconds: float = 0,
        absent: Sequence[int] = (),
        **options: Any,
    ) -> Iterator[httpx2.Response]:
        """`seconds` is allowed on top of the time for a small read. A status in `absent` is not an error."""
        request = self._http.build_request(method, url, **options)
        deadline = min(self._deadline, time.monotonic() + limits.REGISTRY_READ_S + seconds)
        # Redirects are followed here, because the library would read and decompress the whole body of each one.
        for _ in range(1 + _REDIRECTS):
            if self._is_own(request.url):
                request.headers["Authorization"] = self._authorise(scopes)
            else:
                request.headers.pop("Authorization", None)
            with exchange(self._http, request, deadline) as response:
                if response.next_request and method in ("GET", "HEAD"):
                    request = response.next_request
                    continue
                if response.status_code in (401, 403):
                    message = f"The registry refused access to {scopes[0].split(':')[1]}."
                    hint = "Use an admin's token of that tenant, or an external registry's own user and password."
                    raise SkillcellError("forbidden", message, hint)
                if not response.is_success and response.status_code not in absent:
                    message = f"The registry answered {response.status_code} to a {method} request."
                    raise SkillcellError("unavailable", message, "See the registry's log.")
                yield response
                return
        raise SkillcellError("unavailable", "The registry redirects too often.", "See the registry's log.")

    def _copy(self, repository: str, path: str, target: IO[bytes], max_bytes: int) -> bool:
        """Streams a manifest, a blob or a list of referrers into `target`. Returns False if there is none."""
        kind, _, reference = path.partition("/")
        url, scopes = f"/v2/{self._name(repository)}/{path}", [self.scope(repository)]
        absent = _UNSUPPORTED if kind == "referrers" else (404,)
        digest = hashlib.sha256()
        # The registry gets the time for a small read, and one more second for each megabyte that it has sent.
        deadline = time.monotonic() + limits.REGISTRY_READ_S
        with self._send("GET", url, scopes, max_bytes / limits.MB, absent, headers={"Accept": _ACCEPT}) as answer:
            if answer.status_code in absent:
                return False
            for chunk in body(answer, f"{repository}/{path}", max_bytes):
                target.write(chunk)
                digest.update(chunk)
                if time.monotonic() > deadline + target.tell() / limits.MB:
                    raise too_slow()
        if kind != "referrers" and reference.startswith("sha256:") and f"sha256:{digest.hexdigest()}" != reference:
            raise SkillcellError("untrusted_image", f"What the registry holds as {reference} has another digest.")
        return True

    def _read(self, repository: str, path: str, max_bytes: int) -> bytes | None:
        data = io.BytesIO()
        return data.getvalue() if self._copy(repository, path, data, max_bytes) else None

    def download(self, repository: str, digest: str, target: IO[bytes], max_bytes: int) -> None:
        if not self._copy(repository, f"blobs/{digest}", target, max_bytes):
            raise SkillcellError(
                "untrusted_image", f"The registry has lost a layer of {repository}.", "Publish it again."
            )

    def manifest(self, repository: str, reference: str) -> bytes | None:
        return self._read(repository, f"manifests/{reference}", limits.IMAGE_MANIFEST_BYTES)

    def referrers(self, repository: str, digest: str) -> bytes | None:
        """The index of the manifests that refer to an image. A registry without that API keeps it under a tag."""
        listed = self._read(repository, f"referrers/{digest}", limits.IMAGE_MANIFEST_BYTES)
        return listed or self.manifest(repository, digest.replace(":", "-"))

    def resolve(self, repository: str, tag: str, architecture: str) -> str:
        """The digest of a tag's image. Some engines push an index around it, and then the architecture selects it."""
        manifest = self.manifest(repository, tag) or b"{}"
        for entry in from_json(manifest).get("manifests", ()):
            if entry.get("platform", {}).get("architecture") == architecture:
                return str(entry["digest"])
        return oci.digest_of(manifest)

    def blob(self, repository: str, digest: str, max_bytes: int) -> bytes | None:
        return self._read(repository, f"blobs/{digest}", max_bytes)

    def put_manifest(self, repository: str, reference: str, manifest: bytes) -> None:
        url, headers = f"/v2/{self._name(repository)}/manifests/{reference}", {"Content-Type": oci.MANIFEST}
        with self._send("PUT", url, [self.scope(repository, push=True)], content=manifest, headers=headers):
            pass

    def put_blob(self, repository: str, digest: str, content: bytes | Path) -> None:
        blobs, scopes = f"/v2/{self._name(repository)}/blobs", [self.scope(repository, push=True)]
        with self._send("HEAD", f"{blobs}/{digest}", scopes, absent=[404]) as answer:
            if answer.is_success:
                return
        with self._send("POST", f"{blobs}/uploads/", scopes) as answer:
            target = answer.url.join(answer.headers.get("Location", "")).copy_merge_params({"digest": digest})
        if not self._is_own(target):
            message = f"The registry sends uploads elsewhere, to {target.scheme}://{target.netloc.decode()}."
            raise SkillcellError("unavailable", message, "Have its proxy set Host and X-Forwarded-Proto.")
        headers, seconds = {"Content-Type": "application/octet-stream"}, limits.REGISTRY_UPLOAD_S
        size = content.stat().st_size if isinstance(content, Path) else len(content)
        with (
            content.open("rb") if isinstance(content, Path) else nullcontext(content) as data,
            self._send(
                "PUT", str(target), scopes, seconds + size / limits.MB, content=data, headers=headers, timeout=seconds
            ),
        ):
            pass

    def mount_blob(self, repository: str, digest: str, source: str) -> None:
        """Links a blob of the repository `source` into this one, without uploading it again."""
        url = f"/v2/{self._name(repository)}/blobs/uploads/"
        scopes = [self.scope(repository, push=True), self.scope(source)]
        with self._send("POST", url, scopes, params={"mount": digest, "from": self._name(source)}) as answer:
            if answer.status_code != 201:
                message = f"The registry has lost a layer of {source}, or mounts none across repositories."
                raise SkillcellError("unavailable", message, "Add the base again.")
