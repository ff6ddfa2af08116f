"""The audit log: for each tenant an RFC 9162 Merkle tree of events in SQL, with signed checkpoints.

Invariants:
- An event is deleted from Redis only after the log has it, and the log takes each event's id once. So whatever dies,
  no event is lost or doubled.
- An entry never changes. The one transaction that appends entries also signs a checkpoint over them, and it first
  checks the stored tree against the checkpoint before.
- A payload lies beside the tree, which holds only its salted hash. Erasing a payload breaks no proof.
- The index and the tallies are written in that same transaction, but no signature covers them.

Start with `appender.py` (from Redis into the log), then `log.py` (the tree) and `tables.py`. `index.py` finds entries
and `tallies.py` counts them. The other modules read the log or erase from it.
"""
