"""The bridge for clients that start their servers as programs."""

from mcp.server.stdio import stdio_server

from skillcell.client import AsyncClient
from skillcell.mcp.server import create


async def serve(agent: str | None) -> None:
    async with AsyncClient(agent=agent) as client:
        # A wrong address or token is said at once, where the client shows it.
        await client.search(limit=1)
        server = create(lambda _: client)
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
