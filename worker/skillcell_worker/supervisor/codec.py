"""JSON by the C half of `json` alone. The Python half would slow every start, and every fork would copy its pages."""

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class _Reading:
    strict, object_hook, object_pairs_hook = True, None, None
    parse_float, parse_int, parse_constant = float, int, float


_scan = _json.make_scanner(_Reading)  # type: ignore[arg-type]


def loads(text: bytes) -> "Any":
    return _scan(text.decode(), 0)[0]


def dumps(value: object, default: "Callable[[Any], object]" = str, ascii: bool = False) -> str:
    quoted = _json.encode_basestring_ascii if ascii else _json.encode_basestring
    return "".join(_json.make_encoder({}, default, quoted, None, ":", ",", False, False, True)(value, 0))
