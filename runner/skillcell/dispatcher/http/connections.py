"""Deadlines for a connection's headers, body and response, and a bound on the number of connections.

It extends uvicorn's protocol by attributes that uvicorn does not document, so pyproject.toml pins uvicorn's version.
"""

import asyncio
import logging
import resource
import socket
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from skillcell import limits

# The key in a request's ASGI scope under which its `GuardedProtocol` is.
CONNECTION = "skillcell.connection"
# The rest of a refused request's body is read and dropped, so that its sender gets to read the refusal. This pause
# after each read keeps that from taking much of the event loop.
_DISCARD_PAUSE_S = 0.01
_CLIENT_ERRORS = ("Invalid HTTP request", "Unsupported upgrade request", "No supported WebSocket library")


def allow_most_connections() -> int:
    """Raises the process's limit of open files as far as it may, and returns how many connections it has room for."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = 4 * limits.CONNECTIONS if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    # The rest is for Redis, the audit database, the registry and files.
    return min(limits.CONNECTIONS, files * 3 // 4)


def is_worth_logging(record: logging.LogRecord) -> bool:
    """A filter for uvicorn's logger, which would write a line for each malformed request of any stranger."""
    return not str(record.msg).startswith(_CLIENT_ERRORS)


class OpenConnections:
    """All connections of a server. At the bound, a new one replaces the oldest that serves no known token."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._all: set[GuardedProtocol] = set()
        # Those that are idle or unauthenticated, oldest first.
        self._expendable: dict[GuardedProtocol, None] = {}

    def add(self, connection: "GuardedProtocol") -> None:
        self._all.add(connection)
        self.mark_expendable(connection)
        if len(self._all) > self._most:
            next(iter(self._expendable)).abort()

    def remove(self, connection: "GuardedProtocol") -> None:
        self._all.discard(connection)
        self.protect(connection)

    def protect(self, connection: "GuardedProtocol") -> None:
        self._expendable.pop(connection, None)

    def mark_expendable(self, connection: "GuardedProtocol") -> None:
        self.protect(connection)
        if connection in self._all:
            self._expendable[connection] = None

    def tick(self) -> None:
        """One second has passed. Deadlines count ticks, so that a busy server does not blame its clients."""
        for connection in list(self._all):
            if connection.is_late():
                connection.abort()

    async def tick_forever(self) -> None:
        while True:
            await asyncio.sleep(1)
            self.tick()


class GuardedProtocol(HttpToolsProtocol):
    """One connection. A client must keep up `LEAST_BYTES_PER_S`, and may fall only so many seconds behind that."""

    def __init__(self, open_connections: OpenConnections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._open = open_connections
        # The seconds that are left for the next request's headers. None while a request is being served.
        self._headers_s: float | None = limits.HEADERS_S
        self._in_body = False
        self._header_bytes = 0
        self._body_s: float = limits.BODY_STALL_S
        self._response_s: float = limits.RESPONSE_STALL_S
        self._unsent_bytes = 0

    def protect(self) -> None:
        """Its request has a known token, so it stays open until that is answered."""
        self._open.protect(self)

    def abort(self) -> None:
        """Unlike `close`, this does not wait for the client to read what is unsent."""
        self._open.remove(self)
        self.transport.abort()

    def is_late(self) -> bool:
        """Takes a second from each deadline that is running."""
        if self._headers_s is not None:
            self._headers_s -= 1
            if self._headers_s < 0 and not self.transport.get_write_buffer_size():
                return True
        elif self._in_body and not (self.flow.read_paused or self.cycle.waiting_for_100_continue):
            self._body_s -= 1

        unsent = self.transport.get_write_buffer_size()
        if unsent:
            earned_s = max(self._unsent_bytes - unsent, 0) / limits.LEAST_BYTES_PER_S
            self._response_s = min(self._response_s + earned_s, limits.RESPONSE_STALL_S) - 1
        else:
            self._response_s = limits.RESPONSE_STALL_S
        self._unsent_bytes = unsent
        return self._body_s < 0 or self._response_s < 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if accepted := transport.get_extra_info("socket"):
            # The kernel would otherwise take megabytes for each client that does not read, which no budget counts.
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, limits.UNSENT_BYTES)
        self._open.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._open.remove(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # The count starts again with each piece of a body and at the end of each request.
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > limits.HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too large.")
        elif self._in_body and self.cycle.response_complete:
            self.flow.pause_reading()
            self.loop.call_later(_DISCARD_PAUSE_S, self._resume_discarding)

    def _resume_discarding(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        if self._headers_s is not None:
            self._headers_s = min(self._headers_s, limits.HEADERS_S)

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= limits.PIPELINED_REQUESTS:
            # The parser stops at an exception, and uvicorn then answers 400 and closes the connection.
            raise OverflowError("too many pipelined requests")
        self.scope[CONNECTION] = self  # type: ignore[literal-required]
        super().on_headers_complete()
        self._headers_s, self._in_body, self._body_s = None, True, limits.BODY_STALL_S

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        self._body_s = min(self._body_s + len(body) / limits.LEAST_BYTES_PER_S, limits.BODY_STALL_S)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_body, self._header_bytes = False, 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._headers_s = limits.IDLE_CONNECTION_S
            # What had arrived of a body that was never read.
            self.cycle.body = bytearray()
        self._open.mark_expendable(self)
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._response_s = limits.RESPONSE_STALL_S
        super().resume_writing()
