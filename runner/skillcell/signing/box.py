"""Authenticated encryption for what Skillcell keeps in Redis and beside the audit log."""

import hmac
import itertools
import os
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_FORMAT = b"\x01"
_SALTED, _NONCED = 17, 29


class ForgedError(Exception):
    """The data was not made with our key, or not for this purpose."""


class Box:
    """AES-256-GCM. Each box derives a key of its own and counts its nonces, so that none can repeat."""

    def __init__(self, key_hex: str) -> None:
        key = bytes.fromhex(key_hex)
        self._cipher = lru_cache(1024)(lambda salt: AESGCM(hmac.digest(key, salt, "sha256")))
        self._salt = _FORMAT + os.urandom(16)
        self._counter = itertools.count()

    def seal(self, data: bytes, purpose: str) -> bytes:
        nonce = next(self._counter).to_bytes(12)
        return self._salt + nonce + self._cipher(self._salt).encrypt(nonce, data, purpose.encode())

    def open(self, sealed: bytes | None, purpose: str) -> bytes:
        if not sealed or len(sealed) <= _NONCED or sealed[:1] != _FORMAT:
            raise ForgedError(purpose)
        try:
            cipher = self._cipher(sealed[:_SALTED])
            return cipher.decrypt(sealed[_SALTED:_NONCED], memoryview(sealed)[_NONCED:], purpose.encode())
        except InvalidTag as error:
            raise ForgedError(purpose) from error
