"""Admins' changes: policies, tokens, keys, secrets, releases, canaries, offers and tenants.

Invariants:
- A change is decided by a function from the catalog to a list of `Mutation`s. If another admin changed the ledger
  first, that function runs again on the new catalog, so it must have no effects of its own.
- A request's mutations and their audit events are written together, or not at all.
- A tenant's admin is held to the tenant's share of the ledger (`limited_writer.py`), but can always revoke.

Start with `writer.py`, and then `access.py` for the simplest changes. `releasing.py` adds a release, and `stages.py`
decides which release a call gets. `canaries.py` starts and ends canaries, by the verdicts of `judging.py`.
"""
