"""The MCP server. It is one more client of the HTTP API, so it has no authorisation of its own."""
