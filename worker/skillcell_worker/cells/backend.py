"""What the worker needs from the system that runs its cells. Each backend is a folder beside this file.

A backend runs `boot.COMMAND` as PID 1 of a release's image, isolated and within the release's limits, and connects
the worker to that process's standard input and output. It knows nothing of calls. Every method has a deadline.
"""

from typing import Protocol

from skillcell.core.catalog.verification import VerifiedRelease


class MissingImageError(Exception):
    """The backend does not have the image, so it must be pulled first."""


class CellStream(Protocol):
    """The byte stream between the worker and one supervisor. No method blocks.

    `send` and `receive_into` raise BlockingIOError when the caller must poll first, and any other OSError when the
    stream has ended.
    """

    # The last few kilobytes of the supervisor's standard error, which it writes to only when it fails.
    diagnostics: bytes

    def fileno(self) -> int:
        """The descriptor to poll."""

    def send(self, data: memoryview) -> int:
        """Write to the supervisor's standard input, and return how many bytes were taken."""

    def receive_into(self, buffer: bytearray) -> None:
        """Read once, and append any of the supervisor's standard output that this brought to `buffer`."""

    def shutdown(self) -> None:
        """End the stream, which makes the supervisor exit. Another thread may call this to wake one that polls."""


class Container(Protocol):
    """A started container, or a pod, in which a supervisor waits for its boot message."""

    @property
    def id(self) -> str: ...

    @property
    def stream(self) -> CellStream: ...

    def resize(self, memory_mb: int) -> bool:
        """Change its memory limit, and return whether the new limit is enforced."""

    def set_cpu_weight(self, weight: int) -> None:
        """Change its share of busy cores, which starts as `limits.CPU_WEIGHT`. A failure is ignored."""

    def ran_out_of_memory(self) -> bool:
        """Whether the kernel killed it for its memory. This is asked only after its stream has ended."""

    def remove(self) -> None:
        """Kill it and close its stream. This never raises: `CellBackend.sweep` finds one that could not be removed."""


class CellBackend(Protocol):
    """Starts containers for cells, and cleans up after them."""

    @property
    def capacity_mb(self) -> int:
        """The memory that the pool may hand out, unless the worker's settings give a size."""

    @property
    def cores(self) -> int:
        """How many cores the cells share."""

    def check_health(self) -> None:
        """Raise `unavailable` if the backend cannot be reached, or cannot enforce a cell's limits."""

    def start(self, release: VerifiedRelease, runtime: str) -> Container:
        """Start a container from the release's image, or raise `MissingImageError`.

        Raises `forbidden` if the backend lacks the runtime. `unavailable` means that the backend is at fault, and
        makes the worker take no calls until `check_health` passes.
        """

    def pull(self, release: VerifiedRelease) -> None:
        """Fetch the release's image by its digest."""

    def sweep(self, in_use: set[str]) -> None:
        """Remove this installation's abandoned containers, and the images that it has not started for a while.

        `in_use` has the ids of this worker's containers. Other workers may share the backend, and theirs must stay.
        """
