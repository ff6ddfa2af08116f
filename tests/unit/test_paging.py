"""Cursors neither skip nor repeat, whatever comes and goes between pages."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.paging import PageRequest

NAMES = st.sets(st.text("abc-_/", min_size=1, max_size=3), max_size=30)


def key(name):
    return (name,)


@given(NAMES, st.lists(NAMES, min_size=1, max_size=10), st.integers(1, 5))
def test_an_item_that_stays_is_listed_once_and_none_is_listed_twice(lasting, passing, limit):
    seen, cursor = [], None
    for turn in range(1000):
        page, cursor = PageRequest(limit, cursor).select(lasting | passing[turn % len(passing)], key)
        assert len(page) <= limit
        seen += page
        if cursor is None:
            break
    assert cursor is None
    assert seen == sorted(set(seen))
    assert lasting <= set(seen)


def test_with_no_limit_or_cursor_the_list_is_whole_and_keeps_its_order():
    names = [str(number) for number in range(limits.PAGE_ITEMS * 2, 0, -1)]
    assert PageRequest().select(names, key) == (names, None)


def test_a_cursor_with_no_limit_gets_the_largest_page():
    names = [str(number) for number in range(limits.PAGE_ITEMS * 2)]
    _, cursor = PageRequest(1).select(names, key)
    assert len(PageRequest(cursor=cursor).select(names, key)[0]) == limits.PAGE_ITEMS


def test_a_full_last_page_has_no_cursor():
    assert PageRequest(2).select(["a", "b"], key) == (["a", "b"], None)


@pytest.mark.parametrize("cursor", ["", "a", "!!!!", "é", "AA", "_w", "YQ=="])
def test_a_cursor_that_no_page_gave_is_refused(cursor):
    with pytest.raises(SkillcellError, match="does not belong to this list"):
        PageRequest(cursor=cursor).select(["a"], key)
