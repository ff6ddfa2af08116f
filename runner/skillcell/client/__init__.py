"""The Python SDK, with which an agent finds and calls skills over the dispatcher's HTTP API.

Invariants:
- Each operation is written once, as a generator that yields its HTTP requests. `Client` and `AsyncClient` only send
  them, so the two cannot drift apart.
- A request is repeated only if that is safe. Every call and plan is sent with an idempotency key.
- The host's `context` always wins over what a model puts in its tool call.

Start with `operations.py` and then `calls.py`. `agent.py` turns the operations into methods. `toolbox.py`,
`tool_calls.py` and `budget.py` offer skills to a model as tools.
"""

from skillcell.client.agent import AsyncClient, Client
from skillcell.client.tool_calls import ToolResult
from skillcell.client.toolbox import Toolbox

__all__ = ["AsyncClient", "Client", "ToolResult", "Toolbox"]
