"""Runs a whole stack on one machine: Redis, the registry, a dispatcher and workers.

Invariants:
- All that a stack stores is in its home, and it listens only on loopback.
- At most one stack runs from a home. `skillcell up` keeps the home's lock for as long as it runs.
- Keys are made once. A home that has data is never given new ones, which would make that data unreadable.
- Only what a stack started is ever stopped: a process is known by its pid and start time, a container by its label.

Start with `stack.py`, which is `skillcell up`. It gets images from `engine.py` and keys from `provision.py`, runs the
services of `services.py`, and records them in `state.py`. Each of the other files is one command.
"""
