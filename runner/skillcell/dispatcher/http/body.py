"""Caps request bodies while they arrive."""

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope

from skillcell import limits
from skillcell.contract import SkillcellError


class TooLargeError(HTTPException):
    """An `HTTPException`, because FastAPI lets no other kind out of its body parser."""

    def __init__(self) -> None:
        super().__init__(413)
        message = f"The request is larger than {limits.REQUEST_BYTES // limits.MB} MB."
        self.refusal = SkillcellError(
            "too_large", message, "Upload large files with POST /v1/files, and pass their refs."
        )


def capped(scope: Scope, receive: Receive) -> Receive:
    size = 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > limits.REQUEST_BYTES:
            raise TooLargeError
        return message

    # An upload is streamed to the store, which has a cap of its own.
    return receive if scope.get("path") == "/v1/files" else counting
