"""A client for the OCI distribution API. Whatever it reads is capped in bytes and time, and checked by digest."""

import hashlib
import io
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import httpx2
from pydantic_core import from_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.registry import oci

# Gives the Authorization header for some scopes.
Authoriser = Callable[[Sequence[str]], str]

_ACCEPT = ", ".join((oci.MANIFEST, oci.DOCKER_MANIFEST, oci.INDEX, oci.DOCKER_INDEX))


def scope(repository: str, push: bool = False) -> str:
    return f"repository:{repository}:{'pull,push' if push else 'pull'}"


def http_client(url: str) -> httpx2.Client:
    # A proxy from the environment must not see what is meant for a private network.
    return httpx2.Client(
        base_url=url,
        timeout=limits.REGISTRY_READ_S,
        trust_env=url.startswith("https:"),
        headers={"Accept-Encoding": "identity"},
        follow_redirects=True,
    )


class Registry:
    def __init__(self, url: str, authorise: Authoriser) -> None:
        self._http = http_client(url)
        self._authorise = authorise

    @contextmanager
    def _send(self, method: str, url: str, scopes: Sequence[str], **options: Any) -> Iterator[httpx2.Response]:
        headers = {"Authorization": self._authorise(scopes), **options.pop("headers", {})}
        try:
            with self._http.stream(method, url, headers=headers, **options) as response:
                if response.status_code in (401, 403):
                    message = f"The registry refused access to {scopes[0].split(':')[1]}."
                    raise SkillcellError("forbidden", message, "Use an admin's token of that tenant.")
                if response.is_error and not (response.status_code == 404 and method in ("GET", "HEAD")):
                    message = f"The registry answered {response.status_code} to a {method} request."
                    raise SkillcellError("unavailable", message, "See the registry's log.")
                yield response
                if response.headers.get("Content-Length") == "0" or method == "HEAD":
                    response.read()  # Frees the connection for the next request.
        except httpx2.HTTPError as error:
            message = f"The registry at {self._http.base_url} did not answer: {error}."
            raise SkillcellError("unavailable", message, "Check that it runs, with `skillcell doctor`.") from error

    def _copy(self, repository: str, path: str, target: IO[bytes], most: int) -> bool:
        # A megabyte a second, on top of the time for a small read.
        deadline, digest = time.monotonic() + limits.REGISTRY_READ_S, hashlib.sha256()
        with self._send("GET", f"/v2/{repository}/{path}", [scope(repository)], headers={"Accept": _ACCEPT}) as answer:
            if answer.status_code == 404:
                return False
            for chunk in answer.iter_raw():
                target.write(chunk)
                digest.update(chunk)
                if target.tell() > most:
                    raise SkillcellError("untrusted_image", f"{repository}/{path} is larger than {most} bytes.")
                if time.monotonic() > deadline + target.tell() / limits.MB:
                    raise SkillcellError("unavailable", "The registry answers too slowly.", "Try again.")
        reference = path.partition("/")[2]
        if reference.startswith("sha256:") and f"sha256:{digest.hexdigest()}" != reference:
            raise SkillcellError("untrusted_image", f"What the registry holds as {reference} has another digest.")
        return True

    def _read(self, repository: str, path: str, most: int) -> bytes | None:
        data = io.BytesIO()
        return data.getvalue() if self._copy(repository, path, data, most) else None

    def download(self, repository: str, digest: str, target: IO[bytes], most: int) -> None:
        if not self._copy(repository, f"blobs/{digest}", target, most):
            raise SkillcellError(
                "untrusted_image", f"The registry has lost a layer of {repository}.", "Publish it again."
            )

    def manifest(self, repository: str, reference: str) -> bytes | None:
        return self._read(repository, f"manifests/{reference}", limits.IMAGE_MANIFEST_BYTES)

    def resolve(self, repository: str, tag: str, architecture: str) -> str:
        """The digest of one platform's image. Some engines push an index around it."""
        manifest = self.manifest(repository, tag) or b"{}"
        for entry in from_json(manifest).get("manifests", ()):
            if entry.get("platform", {}).get("architecture") == architecture:
                return str(entry["digest"])
        return oci.digest_of(manifest)

    def blob(self, repository: str, digest: str, most: int) -> bytes | None:
        return self._read(repository, f"blobs/{digest}", most)

    def put_manifest(self, repository: str, reference: str, manifest: bytes) -> None:
        url, headers = f"/v2/{repository}/manifests/{reference}", {"Content-Type": oci.MANIFEST}
        with self._send("PUT", url, [scope(repository, push=True)], content=manifest, headers=headers):
            pass

    def put_blob(self, repository: str, digest: str, content: bytes | Path) -> None:
        scopes = [scope(repository, push=True)]
        with self._send("HEAD", f"/v2/{repository}/blobs/{digest}", scopes) as answer:
            if answer.is_success:
                return
        with self._send("POST", f"/v2/{repository}/blobs/uploads/", scopes) as answer:
            target = answer.url.join(answer.headers["Location"]).copy_merge_params({"digest": digest})
        if target.netloc != self._http.base_url.netloc:
            raise SkillcellError("unavailable", f"The registry sends uploads to another host, {target.host}.")
        headers = {"Content-Type": "application/octet-stream"}
        with (
            content.open("rb") if isinstance(content, Path) else nullcontext(content) as body,
            self._send("PUT", str(target), scopes, content=body, headers=headers, timeout=limits.REGISTRY_UPLOAD_S),
        ):
            pass

    def mount_blob(self, repository: str, digest: str, source: str) -> None:
        url, scopes = f"/v2/{repository}/blobs/uploads/", [scope(repository, push=True), scope(source)]
        with self._send("POST", url, scopes, params={"mount": digest, "from": source}) as answer:
            if answer.status_code != 201:
                raise SkillcellError("unavailable", f"The registry has lost a layer of {source}.", "Add it again.")
