"""HTTP to a server that may be hostile. Each exchange has a deadline, and a body is capped and never decompressed."""

import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2

from skillcell import limits
from skillcell.contract import SkillcellError


def http_client(url: str, ca_file: Path | None = None) -> httpx2.Client:
    try:
        verify = ssl.create_default_context(cafile=ca_file) if ca_file else True
    except OSError as error:
        message = f"The registry's CA file {ca_file} cannot be used: {error.strerror}."
        raise SkillcellError("invalid_request", message, "Give a file of certificates in PEM.") from error
    return httpx2.Client(
        base_url=url,
        verify=verify,
        timeout=limits.REGISTRY_READ_S,
        # A proxy from the environment must not see what is meant for a private network.
        trust_env=url.startswith("https:"),
        headers={"Accept-Encoding": "identity"},
        # No connection is reused, because `exchange` can cut only one that it saw being made.
        limits=httpx2.Limits(max_keepalive_connections=0),
    )


def too_slow() -> SkillcellError:
    return SkillcellError("unavailable", "The registry answers too slowly.", "Try again.")


@contextmanager
def exchange(client: httpx2.Client, request: httpx2.Request, deadline: float) -> Iterator[httpx2.Response]:
    """Sends a request, and cuts its connection at the deadline.

    The library's timeout applies to each read, so a server that sends its headers byte by byte would never reach it.
    """
    was_cut = threading.Event()

    def cut(connection: socket.socket) -> None:
        was_cut.set()
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    def watch(event: str, info: dict[str, Any]) -> None:
        if event.endswith("connect_tcp.complete"):
            # The socket is duplicated, because wrapping it in TLS detaches the original.
            connection = cleanup.enter_context(info["return_value"].get_extra_info("socket").dup())
            timer = threading.Timer(deadline - time.monotonic(), cut, [connection])
            timer.daemon = True
            timer.start()
            cleanup.callback(timer.cancel)

    if time.monotonic() > deadline:
        raise too_slow()
    request.extensions = {**request.extensions, "trace": watch}
    with ExitStack() as cleanup:
        try:
            response = client.send(request, stream=True)
            cleanup.callback(response.close)
            yield response
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            if not was_cut.is_set():
                message = f"{request.url.netloc.decode()} did not answer: {error}."
                raise SkillcellError("unavailable", message, "Check that it runs, with `skillcell doctor`.") from error
    # This is checked even if nothing was raised, because a body with no Content-Length looks complete when it is cut.
    if was_cut.is_set():
        raise too_slow()


def body(response: httpx2.Response, what: str, max_bytes: int) -> Iterator[bytes]:
    if response.headers.get("Content-Encoding", "identity") != "identity":
        raise SkillcellError("untrusted_image", f"{what} came compressed, though it was asked for as it is.")
    for chunk in response.iter_raw():
        if response.num_bytes_downloaded > max_bytes:
            raise SkillcellError("untrusted_image", f"{what} is larger than {max_bytes} bytes.")
        yield chunk
