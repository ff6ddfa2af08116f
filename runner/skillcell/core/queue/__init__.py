"""The queue of calls in Redis: their records, fair order, leases and retries.

Invariants:
- A call's record is the truth. RQ carries only its id.
- Each change of a record is one Lua script, which also writes the audit event of that change.
- Only the holder of a call's current fence can end it, and only once.
- Whatever dies, every accepted call reaches `done`: the reaper takes any call whose lease or deadline has run out.
- Jobs, inputs and envelopes are encrypted and bound to their call id, so Redis can neither read nor forge them.

Start with the diagram in `states.py`. Then read `submitter.py` (the side that admits a call and waits for it) and
`records.py` (the side that holds its lease). `scripts.py` has the arguments and replies of the scripts in `lua/`.
"""
