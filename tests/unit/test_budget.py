import json

from hypothesis import given
from hypothesis import strategies as st

from skillcell.client import budget
from skillcell.contract import Envelope

JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=5).map(lambda text: text * 100),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: items * 20) | st.dictionaries(st.text(max_size=9), inner)
    ),
    max_leaves=8,
)


@given(JSON, st.integers(500, 5000))
def test_a_result_is_whole_or_says_where_the_whole_is_and_fits_its_budget(data, most):
    shown = budget.shown(Envelope(call_id="0" * 32, status="success", result_summary="Done.", data=data), most)
    assert len(budget.as_text(shown)) <= most
    assert (shown["status"], shown["call_id"]) == ("success", "0" * 32)
    assert "data" not in shown if "cut" in shown else json.loads(budget.as_text(shown)).get("data") == data
