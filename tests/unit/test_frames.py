import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillcell_worker.cells.frames import Parser, ProtocolError, frame
from skillcell_worker.supervisor import wire

FRAMES = st.lists(st.tuples(st.integers(0, 2**32 - 1), st.integers(1, 3), st.binary(min_size=1, max_size=40)))
SIZES = st.integers(1, 60)


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def stream(data, number=1):
    return struct.pack("!B3xI", number, len(data)) + data


def parse(reads):
    parser, found = Parser(), []
    for data in reads:
        parser.feed(data)
        found += parser.frames()
    return found


@given(FRAMES, SIZES, SIZES, st.binary(max_size=20))
def test_frames_survive_any_cutting_and_stderr_between_them(frames, inner, outer, noise):
    sent = b"".join(part for one in frames for part in frame(*one))
    wrapped = b"".join(stream(part) + stream(noise, 2) for part in pieces(sent, inner))
    assert parse(pieces(wrapped, outer)) == frames


@given(st.lists(st.binary(max_size=30) | st.lists(st.integers(0, 2), max_size=40).map(bytes).map(stream)))
def test_any_bytes_give_well_formed_frames_or_a_protocol_error(reads):
    with suppress(ProtocolError):
        for _, channel, payload in parse(reads):
            assert len(payload) == wire.NOTICE.size if channel == wire.CONTROL else len(payload) <= wire.CHUNK


def test_a_long_payload_is_split():
    data = bytes(range(256)) * 600
    found = parse(map(stream, frame(7, wire.CALL, data)))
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
    parser = Parser()
    parser.feed(stream(b"x" * 100_000 + b"last", 2))
    assert parser.diagnostics == b"x" * 4092 + b"last"
