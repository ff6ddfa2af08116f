"""CSV that a spreadsheet opens as text and numbers, never as formulas."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from fastapi.responses import StreamingResponse

from skillcell.dispatcher.http.blocking import streamed
from skillcell.dispatcher.http.responses import CSV, DOWNLOAD_HEADERS

# A spreadsheet that splits on `;` or tabs ignores our quotes, so for it a cell can start in the middle of a value.
_CELL_START = r"(^|[;\t\r\n])"
# The signs that start a formula, including the full-width ones, which some spreadsheets treat the same.
_FORMULA = re.compile(_CELL_START + r'(?=(?:[^\S\t\r\n]|")*[-=+@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r\n])')
_ROWS_PER_CHUNK = 1000


def _cell(value: Any) -> Any:
    """A leading apostrophe makes a spreadsheet read the cell as text."""
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value


def _pieces(columns: Sequence[str], rows: Iterator[Mapping[str, Any]]) -> Iterator[str]:
    # The byte order mark tells Excel that the file is UTF-8.
    yield "\ufeff" + ",".join(columns) + "\r\n"
    while chunk := list(islice(rows, _ROWS_PER_CHUNK)):
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_cell(row.get(name)) for name in columns] for row in chunk)
        yield text.getvalue()


def csv_response(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> StreamingResponse:
    return StreamingResponse(streamed(_pieces(columns, iter(rows))), media_type=CSV, headers=DOWNLOAD_HEADERS)
