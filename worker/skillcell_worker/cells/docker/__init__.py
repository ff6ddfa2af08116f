"""The cell backend for a Docker engine. No other part of the worker imports `docker`.

Invariants:
- A container starts only after the engine has shown that it applied every limit.
- A container goes when its stream closes, so a worker that dies leaves no cell running.
- Images are pulled and run by digest, and every request to the engine has a deadline.

Start with `backend.py`. `spec.py` has all of a container's isolation settings.
"""
