"""The ledger: the catalog's history in Redis, which every service replays into memory.

It is a hash chain of entries, each signed by the root key. Compaction replaces the entries so far by a signed snapshot.

Invariants:
- Nothing that the root key did not sign changes the catalog.
- A service never runs on a history that lacks its floor, the newest entry that it has seen. That holds across restarts
  and compactions.
- `Ledger.cursor` equals the ledger's position in Redis only while the catalog is current. Each entry raises the
  position, and compaction leaves it as it is.
- A change and its audit events are written together or not at all.
- Stored records are read by their structure, so a stricter rule for input cannot stop a service from starting.

Start with `ledger.py`, then `replay.py`, which has the checks. `formats.py` and `snapshots.py` say what is signed, and
`store.py` where it lies in Redis. `docs/ledger.md` is the manual.
"""
