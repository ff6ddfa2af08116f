"""Talks to the private OCI registry, which stores the images of skills and their signatures.

Invariants:
- The registry is not trusted. Every read is limited in bytes and time, and what is named by a digest is checked against
  it. Signatures are only fetched here, and `core/catalog/verification.py` verifies them.
- A token or password goes only to the registry and its token service, never to the target of a redirect elsewhere.

Start with `images.py`, which fetches and pushes whole images through `client.py`. `transport.py` enforces the limits.
`tokens.py` authenticates to the built-in registry, and `login.py` to an external one.
"""
