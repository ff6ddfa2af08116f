"""Cells: the containers that each serve one tenant, agent and release, one call at a time.

Invariants:
- A cell is never shared between agents or releases, and is used again only if its supervisor found it clean.
- Everything that a cell sends is untrusted. The worker keeps its own deadlines and size limits.
- The memory limits of a worker's cells never add up to more than its pool's size.
- Only a backend's own folder knows what a cell runs on. All other code sees the protocols in `backend.py`.

Start with `backend.py`. Then read `cell.py` (one call's exchange with a supervisor) and `pool.py` (which cells exist).
`group.py` says how many cells a skill gets, `eviction.py` whose cells make room, and `cpu.py` how they share the cores.
"""
