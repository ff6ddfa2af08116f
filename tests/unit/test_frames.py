import socket
import struct
from contextlib import contextmanager, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillcell_worker.cells.docker.stream import AttachStream
from skillcell_worker.cells.frames import ProtocolError, make_frames, take_frames
from skillcell_worker.supervisor import wire

FRAMES = st.lists(st.tuples(st.integers(0, 2**32 - 1), st.integers(1, 3), st.binary(min_size=1, max_size=40)))
SIZES = st.integers(1, 60)


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def stream(data, number=1):
    return struct.pack("!B3xI", number, len(data)) + data


@contextmanager
def attached():
    """The engine's end of a socket, and the worker's stream over the other end."""
    engine, worker = socket.socketpair()
    with engine, worker:
        yield engine, AttachStream(worker)


def deliver(engine, attach, data, received):
    for piece in pieces(data, 4096):
        engine.sendall(piece)
        attach.receive_into(received)


def parse(reads):
    received, found = bytearray(), []
    with attached() as (engine, attach):
        for data in reads:
            deliver(engine, attach, data, received)
            found += take_frames(received)
    return found


@given(FRAMES, SIZES, SIZES, st.binary(max_size=20))
def test_frames_survive_any_cutting_and_stderr_between_them(frames, inner, outer, noise):
    sent = b"".join(part for one in frames for part in make_frames(*one))
    wrapped = b"".join(stream(part) + stream(noise, 2) for part in pieces(sent, inner))
    assert parse(pieces(wrapped, outer)) == frames


@given(st.lists(st.binary(max_size=30) | st.lists(st.integers(0, 2), max_size=40).map(bytes).map(stream)))
def test_any_bytes_give_well_formed_frames_or_a_protocol_error(reads):
    with suppress(ProtocolError):
        for _, channel, payload in parse(reads):
            assert len(payload) == wire.NOTICE.size if channel == wire.CONTROL else len(payload) <= wire.CHUNK


def test_a_long_payload_is_split():
    data = bytes(range(256)) * 600
    found = parse(map(stream, make_frames(7, wire.CALL, data)))
    assert len(found) == 3
    assert b"".join(payload for _, _, payload in found) == data


@pytest.mark.parametrize(
    "data",
    [
        stream(b"", 3),
        struct.pack("!B3xI", 1, 2**31),
        stream(wire.HEADER.pack(1, wire.CALL, wire.CHUNK + 1)),
        stream(wire.HEADER.pack(1, wire.CONTROL, wire.NOTICE.size - 1)),
    ],
)
def test_a_bad_header_is_refused_before_its_payload_arrives(data):
    with pytest.raises(ProtocolError):
        parse([data])


def test_only_the_end_of_stderr_is_kept():
    with attached() as (engine, attach):
        deliver(engine, attach, stream(b"x" * 100_000 + b"last", 2), bytearray())
    assert attach.diagnostics == b"x" * 4092 + b"last"


def test_a_stream_tells_having_nothing_yet_from_having_ended():
    with attached() as (engine, attach):
        with pytest.raises(BlockingIOError):
            attach.receive_into(bytearray())
        engine.close()
        with pytest.raises(ConnectionError):
            attach.receive_into(bytearray())
