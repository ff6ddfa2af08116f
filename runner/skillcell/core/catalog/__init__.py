"""The catalog: what exists and what is trusted, such as policies, tokens, keys, secrets, bases and releases.

Invariants:
- Nothing here does I/O. The ledger builds the catalog from signed changes, and nothing else changes it.
- Records are immutable. One thread applies changes while many read, so a collection that readers walk is replaced
  rather than changed.
- `Catalog.as_changes` gives all that `Catalog.apply` took in and still holds. What it leaves out, compaction loses.
- The catalog's size follows what is live, not the number of changes that led there.

Start with the records in `entries.py` and the catalog in `state.py`. `rights.py` decides which release an agent gets,
and `verification.py` whether an image may run. `growth.py` bounds each tenant's part.
"""
