import csv
import io

from hypothesis import example, given, settings
from hypothesis import strategies as st

from skillcell.dispatcher.http import csv_export


def written(text):
    return "".join(csv_export._pieces(["n", "text", "more"], iter([{"n": 1, "text": text, "more": "x"}])))


@settings(derandomize=True, max_examples=500)
@given(st.text('=+@a;,\t\r\n" ', max_size=8))
@example("x;=1+2;")
@example("x\n=3+4;")
@example("\t=1")
def test_no_cell_is_a_formula_whatever_divides_the_cells(text):
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(written(text), newline=""), delimiter=delimiter)
        assert [cell for row in rows for cell in row if cell.lstrip().startswith(("=", "+", "@"))] == []


def test_other_text_is_left_alone():
    assert '"a-b; c = d"' in written("a-b; c = d")
