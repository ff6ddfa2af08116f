"""Authenticated encryption for what Skillcell keeps in Redis and beside the audit log."""

import hmac
import itertools
import os
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_FORMAT = b"\x01"
# An encrypted value is the format byte, a salt of 16 bytes, a nonce of 12, and then the ciphertext.
_SALT_END = 17
_NONCE_END = 29


class ForgedError(Exception):
    """The data was not made with our key, or not for this purpose."""


class Cipher:
    """AES-256-GCM under the installation's data key.

    Each instance encrypts with a key of its own, derived from a random salt, and counts its nonces. So no two
    processes can use the same key and nonce.
    """

    def __init__(self, key_hex: str) -> None:
        key = bytes.fromhex(key_hex)
        self._aes = lru_cache(1024)(lambda salt: AESGCM(hmac.digest(key, salt, "sha256")))
        self._salt = _FORMAT + os.urandom(16)
        self._counter = itertools.count()

    def encrypt(self, data: bytes, purpose: str) -> bytes:
        nonce = next(self._counter).to_bytes(12)
        return self._salt + nonce + self._aes(self._salt).encrypt(nonce, data, purpose.encode())

    def decrypt(self, encrypted: bytes | None, purpose: str) -> bytes:
        if not encrypted or len(encrypted) <= _NONCE_END or encrypted[:1] != _FORMAT:
            raise ForgedError(purpose)
        try:
            aes = self._aes(encrypted[:_SALT_END])
            return aes.decrypt(encrypted[_SALT_END:_NONCE_END], memoryview(encrypted)[_NONCE_END:], purpose.encode())
        except InvalidTag as error:
            raise ForgedError(purpose) from error
