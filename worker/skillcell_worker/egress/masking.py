"""Hides secret values in bytes that pass by, keeping their length."""

import json
from base64 import b64encode
from collections.abc import Iterable
from urllib.parse import quote

_PRINTABLE = bytes(range(0x20, 0x7F))


def _forms(value: str) -> set[bytes]:
    """As it stands, and in JSON, a URL, a Python traceback or base64 at any offset."""
    escaped = json.dumps(value)[1:-1]
    texts = {value, escaped, escaped.replace("/", "\\/"), json.dumps(value, ensure_ascii=False)[1:-1]}
    texts |= {quote(value), quote(value, safe=""), repr(value)[1:-1], json.dumps(repr(value)[1:-1])[1:-1]}
    raw = value.encode()
    encoded = {b64encode(bytes(shift) + raw)[(0, 2, 3)[shift] : (shift + len(raw)) * 4 // 3] for shift in range(3)}
    return {text.encode() for text in texts} | encoded


class Masker:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._forms = sorted({form for value in values for form in _forms(value)}, key=len, reverse=True)
        self._printable = not any(form.strip(_PRINTABLE) for form in self._forms)
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form, b"*" * len(form))
        return data

    def cut(self, data: bytes) -> bytes:
        """For text that a cap may have cut inside a value."""
        return self.feed(data) + b"*" * len(self.flush())

    def feed(self, data: bytes) -> bytes:
        """For a stream. What is held back must not depend on the value, or the cuts would spell it out."""
        if not self._forms:
            return data
        data = self.whole(self._held + data)
        tail = data[1 - len(self._forms[0]) :]
        # No value goes past a line's end, so a stream of events still flows.
        held = len(tail) - len(tail.rstrip(_PRINTABLE)) if self._printable else len(tail)
        self._held = data[len(data) - held :]
        return data[: len(data) - held]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held
