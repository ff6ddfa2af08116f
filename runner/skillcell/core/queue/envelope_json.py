"""Takes the data out of an envelope's JSON, or puts it in, without parsing it.

A result can be many megabytes. Parsed, it takes several times that, and the parser stops every other thread meanwhile.

This relies on the order of `Envelope`'s fields. Only scalars come before `data`, no field after it holds a key named
`next_steps`, and a quote inside a string is always escaped.
"""

from collections.abc import Iterator, Mapping, Sequence

from pydantic_core import to_json

from skillcell.contract import Envelope

Pieces = Sequence[bytes | memoryview]

_DATA, _AFTER_DATA = b',"data":', b',"next_steps":'


def _span_of_data(body: bytes) -> tuple[int, int]:
    return body.index(_DATA) + len(_DATA), body.rindex(_AFTER_DATA)


def data_of(body: bytes) -> memoryview:
    start, end = _span_of_data(body)
    return memoryview(body)[start:end]


def with_data(body: bytes, data: Pieces) -> bytes:
    start, end = _span_of_data(body)
    return b"".join([body[:start], *data, body[end:]])


def without_data(body: bytes) -> Envelope:
    """All the other fields, parsed."""
    return Envelope.model_validate_json(with_data(body, [b"null"]))


def object_of(members: Mapping[str, bytes]) -> Pieces:
    """A JSON object whose values are JSON already. It comes in pieces, so that they are copied only once."""

    def pieces() -> Iterator[bytes]:
        for number, (name, value) in enumerate(members.items()):
            yield (b"," if number else b"") + to_json(name) + b":"
            yield value

    return [b"{", *pieces(), b"}"]
