"""The cryptography of the audit log: its Merkle tree, its signed checkpoints, and how receipts and exports are checked.

Invariants:
- Nothing here does I/O. Verifying takes only the log's public key, so a reviewer need not trust the dispatcher.
- Nothing is reported as proved unless a signed root covers it.
- The formats are public ones (RFC 9162 and C2SP), so other tools can verify them too.

Start with the picture in `merkle.py`, then read `checkpoint.py`. `inclusion.py` verifies the receipt of one call, and
`exports.py` verifies a whole log.
"""
