"""Access to Redis, which Skillcell relies on to keep things but does not trust.

Invariants:
- Every key is spelt in `keys.py`.
- A change to several keys is one Lua script, and every script is safe to send twice.
- No call is accepted unless Redis flushes each write to disk and evicts nothing.

Start with `keys.py` for what is stored, and `lua.py` for how scripts are written.
"""
