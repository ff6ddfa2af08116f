"""The dispatcher's decisions about a call, apart from any protocol.

Invariants:
- Every call comes through `Dispatcher.dispatch`, whether from HTTP, MCP or a plan.
- A decision is made on the catalog in memory, and the write that records it fails if the ledger has grown since.
  It is then made again, so a revocation holds from the next call on.
- Every acceptance and every refusal of a known token is audited before it is answered.
- The event loop does only work that is bound to be quick. `checker.py` sends the rest to a thread or a helper process.

Start with `Dispatcher.dispatch` in `dispatcher.py`, which reads as the five steps of a call.
"""
