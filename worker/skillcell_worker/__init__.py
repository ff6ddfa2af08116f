"""The worker: the service that runs calls in cells, and the only one that controls a cell backend.

Invariants:
- It trusts neither Redis nor a cell. It verifies each job and its image again, and reads a cell's output as hostile.
- A call that is not idempotent is tried again only if it is known to have had no effect.
- A call stops when it is cancelled, when its lease is lost, or when its release is no longer trusted.
- It holds only the public half of the root key, so it cannot grant anything.

A call goes from `consume.py` (RQ delivers its id) through `slots.py` to `execute.py`, which has its steps: start
reading there. `main.py` puts the parts together. `cells/` runs containers, `supervisor/` runs inside them, `egress/` is
their only way to the network, and `outcome/` turns their output into an envelope.
"""
