"""Reading skills' images from the registry.

Invariants:
- The registry is not trusted. Nothing from an image is used before its digest and its signature have been checked.
- No layer is unpacked on the host.

Start with `verifier.py`, which applies the checks of `catalog/verification.py`. `bundles.py` reads a skill's files.
"""
