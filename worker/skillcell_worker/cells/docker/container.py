"""What the worker does with a Docker container after it has started."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from docker import APIClient
from docker.errors import NotFound

from skillcell import limits
from skillcell_worker.cells.docker.errors import REQUEST_ERRORS
from skillcell_worker.cells.docker.stream import AttachStream


def remove_container(api: APIClient, container_id: str) -> None:
    # If the engine cannot remove it now, a later sweep will.
    with suppress(*REQUEST_ERRORS):
        api.remove_container(container_id, force=True, v=True)


@dataclass(frozen=True)
class DockerContainer:
    """The `Container` of one cell on a Docker engine."""

    api: APIClient
    id: str
    stream: AttachStream

    def resize(self, memory_mb: int) -> bool:
        size = memory_mb * limits.MB
        try:
            answer = self.api.update_container(self.id, mem_limit=size, memswap_limit=size)
        except REQUEST_ERRORS:
            return False  # For one, the engine may refuse a limit that is below what the container uses.
        return not answer.get("Warnings")

    def set_cpu_weight(self, weight: int) -> None:
        with suppress(*REQUEST_ERRORS):
            self.api.update_container(self.id, cpu_shares=weight)

    def ran_out_of_memory(self) -> bool:
        """The container removes itself when it exits, so only the engine's events can still say why."""
        try:
            # The wait ends when the engine has seen the exit, and so has logged what led to it.
            with suppress(NotFound):
                self.api.wait(self.id, timeout=limits.GRACE_S)
            # The query's end must be by the engine's clock, and in seconds since the epoch.
            now = f"{datetime.fromisoformat(self.api.info()['SystemTime']).timestamp():.6f}"
            query = {"since": "1", "until": now, "filters": f'{{"container":["{self.id}"],"event":["oom"]}}'}
            events = self.api.get(f"{self.api.base_url}/events", params=query, timeout=limits.GRACE_S)
        except REQUEST_ERRORS:
            return False
        return events.ok and bool(events.content)

    def remove(self) -> None:
        remove_container(self.api, self.id)
        self.stream.close()
