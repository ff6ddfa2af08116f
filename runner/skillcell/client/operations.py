"""What an operation is made of.

An operation is a generator. It yields each request that it wants sent, or a pause, and is resumed with the response. It
never touches the network itself, so the sync client, the async client and the MCP endpoint can all drive it.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic_core import from_json

from skillcell.contract import Error, SkillcellError

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class ApiRequest:
    """A request to the dispatcher that an operation wants sent. A body that is a `Path` is streamed from that file."""

    method: str
    path: str
    body: bytes | Path | None = None
    params: dict[str, Any] = field(default_factory=dict)
    # If set, it is given the body of a successful response piece by piece, and the response's `content` is empty.
    sink: Callable[[bytes], object] | None = None


@dataclass(frozen=True, slots=True)
class Pause:
    """Asks the driver to sleep before it resumes the operation."""

    seconds: float


@dataclass(frozen=True, slots=True)
class ApiResponse:
    """The dispatcher's response to a request."""

    status: int
    content: bytes

    def refusal(self) -> SkillcellError:
        """The error that the response holds."""
        try:
            return SkillcellError.of(Error.model_validate(from_json(self.content)["error"]))
        except (ValueError, KeyError, TypeError):
            message = f"The server answered {self.status}, and not as a dispatcher does."
            return SkillcellError("unavailable", message, "Check SKILLCELL_URL.")

    def checked(self) -> bytes:
        """The body of a successful response. Any other raises its error."""
        if self.status >= 300:
            raise self.refusal()
        return self.content

    def json(self) -> Any:
        try:
            return from_json(self.checked())
        except ValueError:
            raise self.refusal() from None


class NoResponseError(SkillcellError):
    """No response came. `sent` says whether the request may have arrived."""

    def __init__(self, url: str, cause: Exception, sent: bool) -> None:
        message = f"The dispatcher at {url} did not answer: {str(cause) or type(cause).__name__}."
        super().__init__("unavailable", message, "Check that it runs, with `skillcell status`.")
        self.sent = sent


# A driver sends back each request's response, or throws in a `NoResponseError`.
Operation = Generator[ApiRequest | Pause, ApiResponse, T]


def segment(text: str) -> str:
    """Escapes text so that it is one segment of a URL's path."""
    return quote(text, safe="")
