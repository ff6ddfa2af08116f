"""The MCP server, which offers an agent's skills as tools and their instructions as resources.

Invariants:
- It is one more client of the HTTP API, with the caller's token. It has no authorisation of its own.
- It keeps no state between requests, so any dispatcher can answer any of them.

Start with `server.py`. `resources.py` serves the files of skills. `stdio.py` runs the server as a program, and the
dispatcher serves the same one at `/mcp`.
"""
