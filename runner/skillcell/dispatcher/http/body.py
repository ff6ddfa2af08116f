"""Limits the size of a request's body, and says how much memory it will take."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Receive

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.catalog.entries import Token

_UPLOADS = "/v1/files"


class TooLargeError(HTTPException):
    """The body is past the limit. FastAPI's body parser would turn any exception but an `HTTPException` into a 400."""

    def __init__(self) -> None:
        super().__init__(413)
        message = f"The request is larger than {limits.REQUEST_BYTES // limits.MB} MB."
        self.refusal = SkillcellError(
            "too_large", message, "Upload large files with POST /v1/files, and pass their refs."
        )


def _declared_size(request: Request) -> int:
    """The server's parser has checked that it is a number."""
    return int(request.headers.get("content-length", 0))


def size_in_memory(request: Request) -> int:
    """At most. An upload is passed on in parts, and a body that is too large is not read."""
    if "transfer-encoding" in request.headers:
        return limits.REQUEST_BYTES
    size = _declared_size(request)
    if request.scope["path"] == _UPLOADS:
        return min(size, limits.REQUEST_BYTES)
    return size if size <= limits.REQUEST_BYTES else 0


def is_never_read(path: str, token: Token) -> bool:
    """Whether the route will refuse the token's role. FastAPI would read and parse the body before that."""
    if path.startswith("/v1/admin/"):
        return token.role in ("agent", "monitor")
    return path.startswith("/v1/") and token.role not in ("agent", "admin")


def empty(receive: Receive) -> Receive:
    """The same request with no body."""
    ended = False

    async def receive_nothing() -> Message:
        nonlocal ended
        if ended:
            # A streamed response listens for the client's leaving.
            return {**await receive(), "body": b""}
        ended = True
        return {"type": "http.request", "body": b""}

    return receive_nothing


def limit_size(request: Request, receive: Receive) -> Receive:
    if request.scope["path"] == _UPLOADS:
        # An upload is streamed to the file store, which has a limit of its own.
        return receive
    size = 0

    async def counting_receive() -> Message:
        nonlocal size
        if not size and _declared_size(request) > limits.REQUEST_BYTES:
            raise TooLargeError
        message = await receive()
        size += len(message.get("body", b""))
        if size > limits.REQUEST_BYTES:
            raise TooLargeError
        return message

    return counting_receive
