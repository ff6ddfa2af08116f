"""The `CellBackend` that runs cells on a Docker engine."""

from skillcell import limits
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.settings import WorkerSettings
from skillcell_worker.cells.docker.container import DockerContainer
from skillcell_worker.cells.docker.engine import DockerEngine
from skillcell_worker.cells.docker.images import ImageCache
from skillcell_worker.images import ImageSource


class DockerBackend:
    """Runs each cell as a container on the engine that the environment names, as the `docker` command would."""

    def __init__(self, settings: WorkerSettings, source: ImageSource) -> None:
        self._engine = DockerEngine(settings.installation)
        self._images = ImageCache(self._engine.api, source, settings.state / "images", settings.image_idle_s)
        self._image_cache_bytes = settings.image_cache_mb * limits.MB
        # The other half is left for the services and whatever else the machine runs.
        self.capacity_mb = self._engine.memory_mb // 2
        self.cores = self._engine.cpus

    def check_health(self) -> None:
        self._engine.checked_info()

    def start(self, release: VerifiedRelease, runtime: str) -> DockerContainer:
        return self._engine.start(release, self._images.use(release), runtime)

    def pull(self, release: VerifiedRelease) -> None:
        self._images.pull(release)

    def sweep(self, in_use: set[str]) -> None:
        for container_id in self._engine.abandoned(in_use):
            self._engine.remove(container_id)
        self._images.remove_unused()
        self._images.shrink_to(self._image_cache_bytes)
