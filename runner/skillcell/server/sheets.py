"""CSV that a spreadsheet opens as text and numbers, never as formulas."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from fastapi.responses import StreamingResponse

from skillcell.server.files import DOWNLOAD

# With their full-width forms, which some spreadsheets take for the same.
_ACTIVE = tuple("=+-@\t\r\n\uff1d\uff0b\uff0d\uff20")


def _cell(value: Any) -> Any:
    return (
        f"'{value}"
        if isinstance(value, str) and (value.startswith(_ACTIVE) or value.lstrip().startswith(_ACTIVE))
        else value
    )


def _pieces(columns: Sequence[str], rows: Iterator[Mapping[str, Any]]) -> Iterator[str]:
    # The mark tells Excel that it is UTF-8.
    yield "\ufeff" + ",".join(columns) + "\r\n"
    while page := list(islice(rows, 1000)):
        text = io.StringIO()
        # Quoted, so that where `;` divides cells none starts in the middle of a text.
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_cell(row.get(name)) for name in columns] for row in page)
        yield text.getvalue()


def sheet(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> StreamingResponse:
    return StreamingResponse(_pieces(columns, iter(rows)), media_type="text/csv", headers=DOWNLOAD)
