"""A container's attach stream, on which the engine interleaves stdout and stderr in frames of its own."""

import socket
import ssl
import struct
from contextlib import suppress
from typing import Any

from skillcell_worker.cells.frames import ProtocolError
from skillcell_worker.supervisor import wire

# Stream number, padding, length: https://docs.docker.com/reference/api/engine/ (ContainerAttach)
_HEADER = struct.Struct("!B3xI")
_STDOUT, _STDERR = 1, 2
_MAX_FRAME_BYTES = 16 * wire.CHUNK
_READ_BYTES = 4 * wire.CHUNK
_DIAGNOSTIC_BYTES = 4096
# How a connection to a remote engine says that it would block.
_TLS_WOULD_BLOCK = (ssl.SSLWantReadError, ssl.SSLWantWriteError)


class AttachStream:
    """The `CellStream` of a Docker container."""

    def __init__(self, attached: Any) -> None:
        # docker-py returns a socket, or a file around one. The connection closes if that object is collected.
        self._attached = attached
        self._socket: socket.socket = getattr(attached, "_sock", attached)
        self._socket.setblocking(False)
        self._unparsed = bytearray()
        self.diagnostics = b""

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, data: memoryview) -> int:
        try:
            return self._socket.send(data)
        except _TLS_WOULD_BLOCK as error:
            raise BlockingIOError from error

    def receive_into(self, buffer: bytearray) -> None:
        try:
            data = self._socket.recv(_READ_BYTES)
        except _TLS_WOULD_BLOCK as error:
            raise BlockingIOError from error
        if not data:
            raise ConnectionError("the engine closed the stream")
        unparsed = self._unparsed
        unparsed += data
        while len(unparsed) >= _HEADER.size:
            number, length = _HEADER.unpack_from(unparsed)
            if number not in (_STDOUT, _STDERR) or length > _MAX_FRAME_BYTES:
                raise ProtocolError("a malformed stream frame")
            end = _HEADER.size + length
            if len(unparsed) < end:
                break
            if number == _STDOUT:
                buffer += unparsed[_HEADER.size : end]
            else:
                self.diagnostics = (self.diagnostics + unparsed[_HEADER.size : end])[-_DIAGNOSTIC_BYTES:]
            del unparsed[:end]

    def shutdown(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()
        self._attached = None
