"""The worker's side of the frames that `supervisor/wire.py` defines."""

import os
from collections.abc import Iterator

from skillcell_worker.supervisor import wire


class ProtocolError(ConnectionError):
    """The cell sent what no supervisor would, so its stream counts as broken."""


def take_frames(received: bytearray) -> Iterator[tuple[int, int, bytearray]]:
    """Remove each whole frame from the front of `received`, and yield its call number, channel and payload."""
    while len(received) >= wire.HEADER.size:
        call, channel, length = wire.HEADER.unpack_from(received)
        if length > wire.CHUNK or (channel == wire.CONTROL and length != wire.NOTICE.size):
            raise ProtocolError("a frame of the wrong length")
        end = wire.HEADER.size + length
        if len(received) < end:
            return
        payload = received[wire.HEADER.size : end]
        del received[:end]
        yield call, channel, payload


def make_frames(call: int, channel: int, data: bytes) -> Iterator[bytes]:
    for start in range(0, len(data), wire.CHUNK):
        part = data[start : start + wire.CHUNK]
        yield wire.HEADER.pack(call, channel, len(part)) + part


class Outbox:
    """Collects the frames of a call's connections until the cell's stream has room. It is the worker's `FrameSink`."""

    def __init__(self, call: int) -> None:
        self._call = call
        self._waiting = bytearray()

    def forward(self, channel: int, fd: int, allowed: int) -> int:
        if data := os.read(fd, allowed):
            self.send(channel, data)
        return len(data)

    def send(self, channel: int, payload: bytes = b"") -> None:
        self._waiting += wire.HEADER.pack(self._call, channel, len(payload)) + payload

    def take(self) -> bytes:
        taken = bytes(self._waiting)
        self._waiting.clear()
        return taken
