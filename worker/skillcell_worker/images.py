"""Where the worker's images come from."""

from collections.abc import Mapping

from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.registry import login
from skillcell.core.registry.client import Registry, image_name
from skillcell.core.registry.tokens import WORKER_USER, TokenSource
from skillcell.core.settings import WorkerSettings


class ImageSource:
    """The registry, with the worker's login. The worker reads signatures there, and a backend pulls from it."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._login = login.external(settings) or TokenSource(
            settings.registry_token_url, WORKER_USER, settings.worker_password.get_secret_value()
        )
        self.registry = Registry(settings.registry_url, self._login, settings.registry_ca_file)
        # A backend may reach the registry at another address than the worker does.
        self._pull_url = settings.registry_public_url or settings.registry_url

    def name(self, release: VerifiedRelease) -> str:
        """The name by which a backend pulls the release's image, without its digest."""
        return image_name(self._pull_url, release.repository)

    def pull_credentials(self, release: VerifiedRelease) -> Mapping[str, str]:
        return self._login.for_engine([self.registry.scope(release.repository)])
