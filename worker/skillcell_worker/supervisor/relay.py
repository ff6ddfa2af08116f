"""Moves bytes between the cell's stream and a call's pipes, through memory that no fork inherits."""

import mmap
import os

from .wire import CHUNK, CONTROL, HEADER, NOTICE


class Relay:
    """The supervisor's end of the stream, and its `FrameSink`. Frames are buffered until `flush` or `send`."""

    def __init__(self) -> None:
        # The stream moves off stdin and stdout, so that nothing that a preloaded package prints can reach it.
        self.source, self._sink = os.dup(0), os.dup(1)
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        os.dup2(null, 1)
        os.close(null)
        memory = mmap.mmap(-1, 3 * CHUNK, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        memory.madvise(mmap.MADV_DONTFORK)
        self._inbox, self._outbox = memoryview(memory)[:CHUNK], memoryview(memory)[CHUNK:]
        self._used = 0
        # The number of the current call.
        self.call = 1

    def receive(self) -> tuple[int, memoryview] | None:
        """The next frame's channel and payload, or None if it belongs to an earlier call."""
        call, channel, length = HEADER.unpack(self._fill(HEADER.size))
        payload = self._fill(length)
        return (channel, payload) if call == self.call else None

    def _fill(self, length: int) -> memoryview:
        filled = 0
        while filled < length:
            count = os.readv(self.source, [self._inbox[filled:length]])
            if not count:
                os._exit(0)  # The worker is gone, and the container ends with PID 1.
            filled += count
        return self._inbox[:length]

    def forward(self, channel: int, fd: int, allowed: int) -> int:
        """Read once from `fd` and frame at most `allowed` bytes of it. Returns how many were read."""
        # There must be room for a whole chunk, and for a small frame of the supervisor's after it.
        if self._used > CHUNK - 4 * HEADER.size - NOTICE.size:
            self.flush()
        start = self._used + HEADER.size
        count = os.readv(fd, [self._outbox[start : start + CHUNK]])
        kept = min(count, allowed)
        if kept > 0:
            HEADER.pack_into(self._outbox, self._used, self.call, channel, kept)
            self._used = start + kept
        return count

    def send(self, channel: int, payload: bytes = b"") -> None:
        """Send a small frame of the supervisor's own. Call data must not go this way, which uses the heap."""
        frame = HEADER.pack(self.call, channel, len(payload)) + payload
        self._outbox[self._used : self._used + len(frame)] = frame
        self._used += len(frame)
        self.flush()

    def notify(self, notice: int, flags: int = 0, status: int = 0, microseconds: int = 0) -> None:
        self.send(CONTROL, NOTICE.pack(notice, flags, status, microseconds))

    def flush(self) -> None:
        sent = 0
        while sent < self._used:
            sent += os.write(self._sink, self._outbox[sent : self._used])
        self._used = 0
