import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillcell.signing.box import Box, ForgedError

KEY = "11" * 32


@given(st.binary(), st.data())
def test_what_is_sealed_opens_only_unchanged_for_its_purpose_and_key(data, draw):
    sealed = Box(KEY).seal(data, "job 1")
    assert Box(KEY).open(sealed, "job 1") == data
    at = draw.draw(st.integers(0, len(sealed) - 1))
    flipped = sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]
    for key, blob, purpose in (
        (KEY, flipped, "job 1"),
        (KEY, sealed[:at], "job 1"),
        (KEY, sealed, "job 2"),
        ("22" * 32, sealed, "job 1"),
    ):
        with pytest.raises(ForgedError):
            Box(key).open(blob, purpose)
