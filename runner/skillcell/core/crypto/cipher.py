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


class Cipher:
    """AES-256-GCM. Each cipher derives a key of its own and counts its nonces, so that none can repeat."""

    def __init__(self, key_hex: str) -> None:
        key = bytes.fromhex(key_hex)
        self._aes = lru_cache(1024)(lambda salt: AESGCM(hmac.digest(key, salt, "sha256")))
        self._salt = _FORMAT + os.urandom(16)
        self._counter = itertools.count()

    def encrypt(self, data: bytes, purpose: str) -> bytes:
        nonce = next(self._counter).to_bytes(12)
        return self._salt + nonce + self._aes(self._salt).encrypt(nonce, data, purpose.encode())

    def decrypt(self, encrypted: bytes | None, purpose: str) -> bytes:
        if not encrypted or len(encrypted) <= _NONCED or encrypted[:1] != _FORMAT:
            raise ForgedError(purpose)
        try:
            aes = self._aes(encrypted[:_SALTED])
            return aes.decrypt(encrypted[_SALTED:_NONCED], memoryview(encrypted)[_NONCED:], purpose.encode())
        except InvalidTag as error:
            raise ForgedError(purpose) from error
