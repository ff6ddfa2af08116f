"""Hides secret values in bytes that pass by, keeping their length."""

import json
from collections.abc import Iterable
from urllib.parse import quote


class Masker:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._forms: list[bytes] = []
        self._held = b""
        for value in values:
            self.add(value)

    def add(self, value: str) -> None:
        """Also as it stands in JSON, a URL or a Python traceback."""
        escaped = json.dumps(value)[1:-1]
        forms = {value, escaped, escaped.replace("/", "\\/"), json.dumps(value, ensure_ascii=False)[1:-1]}
        forms |= {quote(value), quote(value, safe=""), repr(value)[1:-1], json.dumps(repr(value)[1:-1])[1:-1]}
        self._forms = sorted({*self._forms, *(form.encode() for form in forms)}, key=len, reverse=True)

    def whole(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form, b"*" * len(form))
        return data

    def cut(self, data: bytes) -> bytes:
        """For text that a cap may have cut inside a value."""
        data = self.whole(data)
        partial = self._partial(data)
        return data[: len(data) - partial] + b"*" * partial

    def feed(self, data: bytes) -> bytes:
        """For a stream. It holds back only an ending that could be the start of a value."""
        data = self.whole(self._held + data)
        passed = len(data) - self._partial(data)
        self._held = data[passed:]
        return data[:passed]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held

    def _partial(self, data: bytes) -> int:
        longest = 0
        for form in self._forms:
            at = data.find(form[:1], max(len(data) - len(form) + 1, 0))
            while at >= 0 and not form.startswith(data[at:]):
                at = data.find(form[:1], at + 1)
            longest = max(longest, len(data) - at if at >= 0 else 0)
        return longest
