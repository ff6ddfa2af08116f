"""The files of calls: their bytes in an object store, and an encrypted record of each in Redis.

Invariants:
- A file is counted against its tenant's quota, and its agent's share of that, before any of it is stored.
- Callers can name a file only once it is complete, and only the agent that owns it can.
- The record has the file's hash, and no reader gets the last piece of a file that does not match it.

Start with `store.py`. `records.py` has the records, the quota and the expiry.
"""
