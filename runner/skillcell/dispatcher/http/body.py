"""Limits the size of a request's body while it arrives."""

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope

from skillcell import limits
from skillcell.contract import SkillcellError


class TooLargeError(HTTPException):
    """The body is past the limit. FastAPI's body parser would turn any exception but an `HTTPException` into a 400."""

    def __init__(self) -> None:
        super().__init__(413)
        message = f"The request is larger than {limits.REQUEST_BYTES // limits.MB} MB."
        self.refusal = SkillcellError(
            "too_large", message, "Upload large files with POST /v1/files, and pass their refs."
        )


def limit_size(scope: Scope, receive: Receive) -> Receive:
    if scope.get("path") == "/v1/files":
        # An upload is streamed to the file store, which has a limit of its own.
        return receive
    size = 0

    async def counting_receive() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > limits.REQUEST_BYTES:
            raise TooLargeError
        return message

    return counting_receive
