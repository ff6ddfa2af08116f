"""JSON with only the C part of `json`. Importing the rest would slow every start and every fork."""

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class _ScannerOptions:
    strict = True
    object_hook = object_pairs_hook = None
    parse_float, parse_int, parse_constant = float, int, float


_scan = _json.make_scanner(_ScannerOptions)  # type: ignore[arg-type]


def loads(text: bytes) -> "Any":
    return _scan(text.decode(), 0)[0]


def dumps(value: object, default: "Callable[[Any], object]" = str, ascii: bool = False) -> str:
    quoted = _json.encode_basestring_ascii if ascii else _json.encode_basestring
    # The last three arguments are sort_keys, skipkeys and allow_nan.
    return "".join(_json.make_encoder({}, default, quoted, None, ":", ",", False, False, True)(value, 0))
