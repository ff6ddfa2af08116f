"""Audit events: what each type says, and how one travels through Redis on its way to the log.

Invariants:
- An event that goes with a change of state is written by the same Lua script as that change.
- An event is encrypted in Redis, so whoever can write there cannot make one up.
- An event's fields stay in the log for good. Arguments, results and other users' data go in its payload, which can
  be erased.

Start with `types.py`. `dispatcher/audit/appender.py` moves events from Redis into the log.
"""
