"""An operation is a generator of steps that does no I/O, so that the sync and the async client share it."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic_core import from_json

from skillcell.contract import Error, SkillcellError

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    body: bytes | Path | None = None
    params: dict[str, Any] = field(default_factory=dict)
    # Takes a successful answer's body piece by piece.
    sink: Callable[[bytes], object] | None = None


@dataclass(frozen=True, slots=True)
class Pause:
    seconds: float


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    content: bytes

    def refusal(self) -> SkillcellError:
        try:
            return SkillcellError.of(Error.model_validate(from_json(self.content)["error"]))
        except (ValueError, KeyError, TypeError):
            message = f"The server answered {self.status}, and not as a dispatcher does."
            return SkillcellError("unavailable", message, "Check SKILLCELL_URL.")

    def checked(self) -> bytes:
        if self.status >= 300:
            raise self.refusal()
        return self.content

    def json(self) -> Any:
        try:
            return from_json(self.checked())
        except ValueError:
            raise self.refusal() from None


class BrokenError(SkillcellError):
    """No answer came. `sent` says whether the request may have arrived."""

    def __init__(self, url: str, cause: Exception, sent: bool) -> None:
        message = f"The dispatcher at {url} did not answer: {str(cause) or type(cause).__name__}."
        super().__init__("unavailable", message, "Check that it runs, with `skillcell status`.")
        self.sent = sent


# A driver sends back each request's answer, or throws in a `BrokenError`.
Steps = Generator[Request | Pause, Answer, T]


def segment(text: str) -> str:
    return quote(text, safe="")
