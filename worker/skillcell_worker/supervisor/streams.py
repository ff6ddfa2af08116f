"""Carries a call's connections over the attach stream. Worker and supervisor each run one end of this.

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

    class Link(Protocol):
        def forward(self, channel: int, fd: int, allowed: int) -> int:
            """Reads at most a chunk from `fd` and frames it. Returns how much it read."""

        def send(self, channel: int, payload: bytes = b"") -> None: ...


_WINDOW, _STEP = 4 * CHUNK, CHUNK
_SHUT_WR = 1


class _Stream:
    def __init__(self, channel: int, end: "socket") -> None:
        self.channel, self.socket = channel, end
        # Bytes sent that the other side has not made room for again, and bytes passed on that it has not heard of.
        self.sent = self.passed = 0
        self.held: mmap.mmap | None = None
        self.held_bytes = 0
        self.reading = self.writing = self.more_to_come = True
        self.broken = False
        self.events = 0


class Streams:
    def __init__(self, poll: "select.poll", link: "Link") -> None:
        self._poll, self._link = poll, link
        self._by_channel: dict[int, _Stream] = {}
        self.by_fd: dict[int, _Stream] = {}

    def open(self, channel: int, end: "socket") -> None:
        end.setblocking(False)
        stream = self._by_channel[channel] = self.by_fd[end.fileno()] = _Stream(channel, end)
        self._settle(stream)

    def handle(self, fd: int) -> None:
        """Its socket is ready."""
        stream = self.by_fd[fd]
        try:
            if stream.held and stream.held_bytes:
                with memoryview(stream.held) as held, held[: stream.held_bytes] as unsent:
                    count = self._write(stream, unsent)
                stream.held_bytes -= count
                stream.held.move(0, count, stream.held_bytes)
            if stream.events & select.POLLIN:
                self._read(stream)
        except OSError:
            self._reset(stream)
        else:
            self._settle(stream)

    def _read(self, stream: _Stream) -> None:
        try:
            count = self._link.forward(stream.channel, stream.socket.fileno(), CHUNK)
        except BlockingIOError:
            return
        stream.sent += count
        if not count:
            stream.reading = False
            self._link.send(stream.channel | RESET * stream.broken)
            stream.more_to_come &= not stream.broken

    def deliver(self, channel: int, payload: memoryview) -> None:
        """A frame has come from the other side. An empty one means that it has no more to send."""
        stream = self._by_channel.get(channel & ~(CREDIT | RESET))
        if stream is None:
            return
        if channel & RESET:
            # What it sent before it broke is still passed on.
            stream.reading = stream.more_to_come = False
        elif channel & CREDIT:
            stream.sent = max(stream.sent - _STEP, 0)
        elif not payload:
            stream.more_to_come = False
        else:
            try:
                self._hold(stream, payload[0 if stream.held_bytes else self._write(stream, payload) :])
            except (OSError, ValueError):
                self._reset(stream)
                return
        self._settle(stream)

    def _write(self, stream: _Stream, data: memoryview) -> int:
        try:
            count = os.write(stream.socket.fileno(), data)
        except BlockingIOError:
            return 0
        except BrokenPipeError:
            if not stream.reading:
                raise
            # Its peer has closed. What that wrote first, such as a refusal, is still to be read.
            stream.broken = True
            return len(data)
        stream.passed += count
        while stream.passed >= _STEP:
            stream.passed -= _STEP
            self._link.send(stream.channel | CREDIT)
        return count

    def _hold(self, stream: _Stream, data: memoryview) -> None:
        if data:
            # Not on the heap, which a later fork would inherit. Past its window the assignment fails.
            stream.held = stream.held or mmap.mmap(-1, _WINDOW, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
            stream.held.seek(stream.held_bytes)
            stream.held_bytes += stream.held.write(data)

    def _settle(self, stream: _Stream) -> None:
        if stream.writing and not (stream.more_to_come or stream.held_bytes):
            stream.writing = False
            try:
                stream.socket.shutdown(_SHUT_WR)
            except OSError:
                stream.writing = False  # Its peer has closed already.
        if not (stream.reading or stream.writing):
            self._close(stream)
            return
        readable = stream.reading and stream.sent + CHUNK <= _WINDOW
        self._watch(stream, select.POLLIN * readable | select.POLLOUT * bool(stream.held_bytes))

    def _watch(self, stream: _Stream, events: int) -> None:
        if events:
            self._poll.register(stream.socket, events)
        elif stream.events:
            self._poll.unregister(stream.socket)
        stream.events = events

    def _reset(self, stream: _Stream) -> None:
        self._link.send(stream.channel | RESET)
        self._close(stream)

    def _close(self, stream: _Stream) -> None:
        self._watch(stream, 0)
        del self._by_channel[stream.channel], self.by_fd[stream.socket.fileno()]
        stream.socket.close()
        if stream.held:
            stream.held.close()

    def unread(self) -> bool:
        return any(stream.reading for stream in self.by_fd.values())

    def undelivered(self) -> bool:
        return any(stream.held_bytes for stream in self.by_fd.values())

    def close(self) -> None:
        for stream in list(self.by_fd.values()):
            self._close(stream)
