"""The bridge for clients that start their servers as programs."""

import gc

import anyio
from mcp.server.stdio import stdio_server

from skillcell.client import AsyncClient
from skillcell.mcp.server import create


class _Lines(anyio.AsyncFile[str]):
    async def flush(self) -> None:
        """The file flushes each line itself, which spares every answer a second trip to a thread."""


async def serve(agent: str | None) -> None:
    async with AsyncClient(agent=agent) as client:
        # A wrong address or token is said at once, where the client shows it.
        await client.search(limit=1)
        server = create(lambda _: client)
        lines = _Lines(open(1, "w", 1, "utf-8", newline="\n", closefd=False))  # noqa: ASYNC230, SIM115
        gc.freeze()
        async with stdio_server(stdout=lines) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
