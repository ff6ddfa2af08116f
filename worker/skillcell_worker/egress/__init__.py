"""The proxy through which a call reaches the hosts that its skill declared, and nothing else.

Invariants:
- A host is checked before its name is resolved. It is resolved once, and only those checked addresses are dialled.
- No connection is made before its audit event is written, and none outlives its call.
- A bound secret goes only over verified TLS to its own hosts, and is masked in their answers. The cell never has it.

Start with `session.py`, which makes the decisions. `proxy.py` serves one connection, and `http.py` one request.
`secrets.py` puts a secret in the place of its placeholder, in headers only, and `masking.py` hides it in answers.
"""
