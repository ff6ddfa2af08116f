"""Parses a cell's output: the supervisor's frames inside the engine's stream frames."""

import os
import struct
from collections.abc import Iterator

from skillcell_worker.supervisor import wire

# Stream number, padding, length: https://docs.docker.com/reference/api/engine/ (ContainerAttach)
_STREAM = struct.Struct("!B3xI")
_STDOUT, _STDERR = 1, 2
_STREAM_BYTES = 16 * wire.CHUNK
_DIAGNOSTIC_BYTES = 4096


class ProtocolError(Exception):
    """The cell sent what no supervisor would."""


class Parser:
    def __init__(self) -> None:
        self._outer = bytearray()
        self._inner = bytearray()
        # The container's stderr, which only a failing supervisor writes to.
        self.diagnostics = b""

    def feed(self, data: bytes) -> None:
        outer = self._outer
        outer += data
        while len(outer) >= _STREAM.size:
            stream, length = _STREAM.unpack_from(outer)
            if stream not in (_STDOUT, _STDERR) or length > _STREAM_BYTES:
                raise ProtocolError("a malformed stream frame")
            end = _STREAM.size + length
            if len(outer) < end:
                break
            if stream == _STDOUT:
                self._inner += outer[_STREAM.size : end]
            else:
                self.diagnostics = (self.diagnostics + outer[_STREAM.size : end])[-_DIAGNOSTIC_BYTES:]
            del outer[:end]

    def frames(self) -> Iterator[tuple[int, int, bytearray]]:
        """Each whole frame so far, as call number, channel and payload."""
        inner = self._inner
        while len(inner) >= wire.HEADER.size:
            call, channel, length = wire.HEADER.unpack_from(inner)
            if length > wire.CHUNK or (channel == wire.CONTROL and length != wire.NOTICE.size):
                raise ProtocolError("a frame of the wrong length")
            end = wire.HEADER.size + length
            if len(inner) < end:
                return
            payload = inner[wire.HEADER.size : end]
            del inner[:end]
            yield call, channel, payload


def frame(call: int, channel: int, data: bytes) -> Iterator[bytes]:
    for start in range(0, len(data), wire.CHUNK):
        part = data[start : start + wire.CHUNK]
        yield wire.HEADER.pack(call, channel, len(part)) + part


class Outbox:
    """The worker's end of a call's connections: frames that wait for the attach stream."""

    def __init__(self, call: int) -> None:
        self._call, self._waiting = call, bytearray()

    def forward(self, channel: int, fd: int, allowed: int) -> int:
        if data := os.read(fd, allowed):
            self.send(channel, data)
        return len(data)

    def send(self, channel: int, payload: bytes = b"") -> None:
        self._waiting += wire.HEADER.pack(self._call, channel, len(payload)) + payload

    def take(self) -> bytes:
        taken, self._waiting = bytes(self._waiting), bytearray()
        return taken
