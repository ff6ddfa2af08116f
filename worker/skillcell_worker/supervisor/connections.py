"""Carries a call's connections over the cell's stream. The worker and the supervisor each run one end of this.

Each side sends only as much as the other has room for, so a connection that nobody reads holds up no other.
"""

import mmap
import os
import select

from .wire import CHUNK, CREDIT, RESET

TYPE_CHECKING = False
if TYPE_CHECKING:
    from socket import socket
    from typing import Protocol

    class FrameSink(Protocol):
        """Sends frames to the other side."""

        def forward(self, channel: int, fd: int, allowed: int) -> int:
            """Read at most a chunk from `fd` and frame it. Returns how much was read."""

        def send(self, channel: int, payload: bytes = b"") -> None: ...


# How many bytes of a connection may be on their way, and how many of those each CREDIT frame acknowledges.
_WINDOW = 4 * CHUNK
_CREDIT_BYTES = CHUNK
_SHUT_WR = 1


class _Connection:
    def __init__(self, channel: int, end: "socket") -> None:
        self.channel = channel
        self.socket = end
        # Bytes that were sent to the other side, for which no credit has come back.
        self.unacknowledged = 0
        # Bytes from the other side that were written to the socket, for which no credit has been given.
        self.uncredited = 0
        # Bytes from the other side that the socket has not taken yet.
        self.backlog: mmap.mmap | None = None
        self.backlog_bytes = 0
        # Whether the socket is still read, whether it is still written, and whether the other side may send more.
        self.reading = self.writing = self.more_to_come = True
        # Whether the socket's peer closed before it had taken everything.
        self.broken = False
        # What the socket is polled for.
        self.events = 0


class Connections:
    """The open connections of one call. Each joins a local socket to a channel of the stream."""

    def __init__(self, poll: "select.poll", sink: "FrameSink") -> None:
        self._poll = poll
        self._sink = sink
        self._by_channel: dict[int, _Connection] = {}
        self.by_fd: dict[int, _Connection] = {}

    def open(self, channel: int, end: "socket") -> None:
        end.setblocking(False)
        connection = self._by_channel[channel] = self.by_fd[end.fileno()] = _Connection(channel, end)
        self._update(connection)

    def handle(self, fd: int) -> None:
        """Serve a socket that the poll has reported as ready."""
        connection = self.by_fd[fd]
        try:
            if connection.backlog and connection.backlog_bytes:
                with memoryview(connection.backlog) as backlog, backlog[: connection.backlog_bytes] as unsent:
                    count = self._write(connection, unsent)
                connection.backlog_bytes -= count
                connection.backlog.move(0, count, connection.backlog_bytes)
            if connection.events & select.POLLIN:
                self._read(connection)
        except OSError:
            self._reset(connection)
        else:
            self._update(connection)

    def _read(self, connection: _Connection) -> None:
        try:
            count = self._sink.forward(connection.channel, connection.socket.fileno(), CHUNK)
        except BlockingIOError:
            return
        connection.unacknowledged += count
        if not count:
            connection.reading = False
            if connection.broken:
                connection.more_to_come = False
                self._sink.send(connection.channel | RESET)
            else:
                self._sink.send(connection.channel)

    def deliver(self, channel: int, payload: memoryview) -> None:
        """Take a frame from the other side. An empty one means that it has no more to send."""
        connection = self._by_channel.get(channel & ~(CREDIT | RESET))
        if connection is None:
            return
        if channel & RESET:
            # What it sent before it broke is still passed on.
            connection.reading = connection.more_to_come = False
        elif channel & CREDIT:
            connection.unacknowledged = max(connection.unacknowledged - _CREDIT_BYTES, 0)
        elif not payload:
            connection.more_to_come = False
        else:
            try:
                if not connection.backlog_bytes:
                    payload = payload[self._write(connection, payload) :]
                self._add_to_backlog(connection, payload)
            except (OSError, ValueError):
                self._reset(connection)
                return
        self._update(connection)

    def _write(self, connection: _Connection, data: memoryview) -> int:
        try:
            count = os.write(connection.socket.fileno(), data)
        except BlockingIOError:
            return 0
        except BrokenPipeError:
            if not connection.reading:
                raise
            # The peer has closed, so the data is dropped. What the peer wrote first, such as a refusal, is still read.
            connection.broken = True
            return len(data)
        connection.uncredited += count
        while connection.uncredited >= _CREDIT_BYTES:
            connection.uncredited -= _CREDIT_BYTES
            self._sink.send(connection.channel | CREDIT)
        return count

    def _add_to_backlog(self, connection: _Connection, data: memoryview) -> None:
        if data:
            # It is kept off the heap, which a later fork would inherit. Writing past the window raises ValueError.
            if connection.backlog is None:
                connection.backlog = mmap.mmap(-1, _WINDOW, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
            connection.backlog.seek(connection.backlog_bytes)
            connection.backlog_bytes += connection.backlog.write(data)

    def _update(self, connection: _Connection) -> None:
        """Close each direction that has ended, and poll for whatever the connection now waits for."""
        if connection.writing and not (connection.more_to_come or connection.backlog_bytes):
            connection.writing = False
            try:  # noqa: SIM105 (importing contextlib would make every fork slower)
                connection.socket.shutdown(_SHUT_WR)
            except OSError:
                pass  # Its peer has closed already.
        if not (connection.reading or connection.writing):
            self._close(connection)
            return
        events = 0
        if connection.reading and connection.unacknowledged + CHUNK <= _WINDOW:
            events |= select.POLLIN
        if connection.backlog_bytes:
            events |= select.POLLOUT
        self._poll_for(connection, events)

    def _poll_for(self, connection: _Connection, events: int) -> None:
        if events:
            self._poll.register(connection.socket, events)
        elif connection.events:
            self._poll.unregister(connection.socket)
        connection.events = events

    def _reset(self, connection: _Connection) -> None:
        self._sink.send(connection.channel | RESET)
        self._close(connection)

    def _close(self, connection: _Connection) -> None:
        self._poll_for(connection, 0)
        del self._by_channel[connection.channel], self.by_fd[connection.socket.fileno()]
        connection.socket.close()
        if connection.backlog:
            connection.backlog.close()

    def unread(self) -> bool:
        """Whether any socket has not been read to its end."""
        return any(connection.reading for connection in self.by_fd.values())

    def undelivered(self) -> bool:
        """Whether any socket has yet to take bytes that the other side sent."""
        return any(connection.backlog_bytes for connection in self.by_fd.values())

    def close(self) -> None:
        for connection in list(self.by_fd.values()):
            self._close(connection)
