"""Hides secret values in bytes that pass by, keeping their length."""

import json
from base64 import b64encode
from collections.abc import Iterable
from urllib.parse import quote

_PRINTABLE = bytes(range(0x20, 0x7F))


def _forms(value: str) -> set[bytes]:
    """How a value can appear: unchanged, in JSON, in a URL, in a Python traceback, or in base64 at any offset."""
    escaped = json.dumps(value)[1:-1]
    texts = {value, escaped, escaped.replace("/", "\\/"), json.dumps(value, ensure_ascii=False)[1:-1]}
    texts |= {quote(value), quote(value, safe=""), repr(value)[1:-1], json.dumps(repr(value)[1:-1])[1:-1]}
    raw = value.encode()
    forms = {text.encode() for text in texts}
    # Base64 encodes groups of three bytes. The characters at either end also depend on neighbouring bytes.
    for offset, first_character in ((0, 0), (1, 2), (2, 3)):
        forms.add(b64encode(bytes(offset) + raw)[first_character : (offset + len(raw)) * 4 // 3])
    return forms


class Masker:
    """Replaces every form of some secret values with asterisks, in whole texts or in one stream."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._forms = sorted({form for value in values for form in _forms(value)}, key=len, reverse=True)
        self._printable = not any(form.strip(_PRINTABLE) for form in self._forms)
        self._held = b""

    def mask(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form, b"*" * len(form))
        return data

    def mask_truncated(self, data: bytes) -> bytes:
        """Mask text that a limit may have cut in the middle of a value."""
        return self.feed(data) + b"*" * len(self.flush())

    def feed(self, data: bytes) -> bytes:
        """Mask the next part of a stream, keeping back an end that could be the start of a value.

        How much is kept back must not depend on the value's content, or a skill could learn it from the parts' sizes.
        """
        if not self._forms:
            return data
        data = self.mask(self._held + data)
        tail = data[1 - len(self._forms[0]) :]
        held = len(tail)
        if self._printable:
            # A printable value cannot span a line's end. Whole lines pass at once, so streamed events are not delayed.
            held -= len(tail.rstrip(_PRINTABLE))
        self._held = data[len(data) - held :]
        return data[: len(data) - held]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held
