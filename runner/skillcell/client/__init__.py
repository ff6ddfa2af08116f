"""The Python SDK."""

from skillcell.client.agent import AsyncClient, Client
from skillcell.client.tool_calls import ToolResult
from skillcell.client.toolbox import Toolbox

__all__ = ["AsyncClient", "Client", "ToolResult", "Toolbox"]
