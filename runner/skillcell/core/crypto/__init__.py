"""Publisher keys, image signatures and encryption.

Invariants:
- Nothing here does I/O.
- A value is encrypted for a named purpose, and cannot be decrypted for another.
- A signed statement is parsed only after its signature has been checked.

`cipher.py` encrypts what is kept in Redis. `cosign.py` signs and checks images, with the keys of `keys.py`.
"""
