import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillcell.core.crypto.cipher import Cipher, ForgedError

KEY = "11" * 32


@given(st.binary(), st.data())
def test_what_is_encrypted_opens_only_unchanged_for_its_purpose_and_key(data, draw):
    encrypted = Cipher(KEY).encrypt(data, "job 1")
    assert Cipher(KEY).decrypt(encrypted, "job 1") == data
    at = draw.draw(st.integers(0, len(encrypted) - 1))
    flipped = encrypted[:at] + bytes([encrypted[at] ^ 1]) + encrypted[at + 1 :]
    for key, blob, purpose in (
        (KEY, flipped, "job 1"),
        (KEY, encrypted[:at], "job 1"),
        (KEY, encrypted, "job 2"),
        ("22" * 32, encrypted, "job 1"),
    ):
        with pytest.raises(ForgedError):
            Cipher(key).decrypt(blob, purpose)
