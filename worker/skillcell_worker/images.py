"""Verifies images, brings them to the engine by digest, and removes the ones that nobody uses."""

import base64
import os
import time
from contextlib import suppress

from docker import APIClient
from docker.errors import APIError, NotFound
from pydantic_core import from_json, to_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.images.bundles import Bundles
from skillcell.core.images.verifier import ReleaseVerifier
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.registry import login
from skillcell.core.registry.client import Registry, image_name
from skillcell.core.registry.tokens import WORKER_USER, TokenSource
from skillcell.core.settings import WorkerSettings
from skillcell.home import write_private

# An engine says nothing while it unpacks a large layer.
_PULL_SILENCE_S = 120


class Images:
    def __init__(self, settings: WorkerSettings, ledger: Ledger, api: APIClient) -> None:
        self._api = api
        self._login = login.external(settings) or TokenSource(
            settings.registry_token_url, WORKER_USER, settings.worker_password.get_secret_value()
        )
        self._registry = registry = Registry(settings.registry_url, self._login, settings.registry_ca_file)
        self._url = settings.registry_public_url or settings.registry_url
        self._used, self._idle_s = settings.state / "images", settings.image_idle_s
        self.verified = ReleaseVerifier(ledger, registry).verified
        self.bundles = Bundles(registry)

    def name(self, release: VerifiedRelease) -> str:
        """The name to run the release by. Asking counts as a use."""
        name = f"{image_name(self._url, release.repository)}@{release.ref.digest}"
        marker = self._used / release.ref.digest.partition(":")[2]
        try:
            os.utime(marker)
        except FileNotFoundError:
            write_private(marker, name)
        return name

    def pull(self, release: VerifiedRelease) -> None:
        """The engine checks every layer against the digest. docker-py's own pull has no timeout."""
        repository, deadline = release.repository, time.monotonic() + limits.PULL_S
        auth = base64.urlsafe_b64encode(to_json(self._login.for_engine([self._registry.scope(repository)])))
        with self._api.post(
            f"{self._api.base_url}/v{self._api.api_version}/images/create",
            params={"fromImage": image_name(self._url, repository), "tag": release.ref.digest},
            headers={"X-Registry-Auth": auth.decode()},
            stream=True,
            timeout=_PULL_SILENCE_S,
        ) as response:
            for line in filter(None, response.iter_lines()):
                progress = from_json(line)
                problem = progress.get("error") or (not response.ok and progress.get("message"))
                if problem or time.monotonic() > deadline:
                    message = f"The image of {release.manifest.label} could not be pulled: {problem or 'too slow'}."
                    raise SkillcellError("unavailable", message, "Check that the engine reaches the registry.")

    def expire(self) -> None:
        """Removes images that this worker pulled and has not started for a while."""
        for marker in self._used.glob("?" * 64):
            # The engine refuses to remove an image that a container uses.
            with suppress(FileNotFoundError, APIError):
                if time.time() - marker.stat().st_mtime > self._idle_s:
                    with suppress(NotFound):
                        self._api.remove_image(marker.read_text())
                    marker.unlink()
