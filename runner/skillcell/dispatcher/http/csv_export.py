"""CSV that a spreadsheet opens as text and numbers, never as formulas."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from fastapi.responses import StreamingResponse

from skillcell.dispatcher.http.files import DOWNLOAD

# Where `;` or a tab divides cells, our quotes protect nothing, and a cell can start in the middle of a text.
_START = r"(^|[;\t\r\n])"
# With the full-width signs, which some spreadsheets take for the same.
_FORMULA = re.compile(_START + r'(?=(?:[^\S\t\r\n]|")*[-=+@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r\n])')


def _cell(value: Any) -> Any:
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value


def _pieces(columns: Sequence[str], rows: Iterator[Mapping[str, Any]]) -> Iterator[str]:
    # The mark tells Excel that it is UTF-8.
    yield "\ufeff" + ",".join(columns) + "\r\n"
    while page := list(islice(rows, 1000)):
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_cell(row.get(name)) for name in columns] for row in page)
        yield text.getvalue()


def csv_response(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> StreamingResponse:
    return StreamingResponse(_pieces(columns, iter(rows)), media_type="text/csv", headers=DOWNLOAD)
