"""Serves MCP on standard input and output, for clients that start their servers as programs."""

import asyncio
import gc
import os
import stat
import sys
from collections.abc import AsyncIterator
from typing import Any

from mcp.server.stdio import stdio_server

from skillcell import limits
from skillcell.client import AsyncClient
from skillcell.mcp.server import create

# Well above a request's limit, so that a message that is too large normally gets the dispatcher's own refusal.
_LINE_BYTES = 8 * limits.REQUEST_BYTES


class _Pipes:
    """Standard input and output on the event loop. The SDK's own streams switch threads three times for each call."""

    @staticmethod
    def usable() -> bool:
        modes = [os.fstat(fd).st_mode for fd in (0, 1)]
        piped = all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes)
        # With one socket for both, asyncio would take a request for the end of the output.
        return os.name == "posix" and piped and not os.path.sameopenfile(0, 1)

    async def open(self) -> Any:
        loop = asyncio.get_running_loop()
        self._reader = asyncio.StreamReader(_LINE_BYTES)
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(self._reader), sys.stdin)
        sink, protocol = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, sys.stdout)
        # With a limit of zero, `flush` waits until everything is written, so no response is lost when the program ends.
        sink.set_write_buffer_limits(0)
        self._writer = asyncio.StreamWriter(sink, protocol, None, loop)
        return self

    async def __aiter__(self) -> AsyncIterator[str]:
        while not self._reader.at_eof():
            try:
                line = await self._reader.readline()
            except ValueError:
                # The reader has dropped what it held. The rest of the line is no JSON, and is passed over.
                print(f"A message is larger than {_LINE_BYTES // limits.MB} MB, and was dropped.", file=sys.stderr)
                continue
            if line:
                yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        await self._writer.drain()


async def serve(agent: str | None) -> None:
    async with AsyncClient(agent=agent) as client:
        # A wrong address or token fails here at start, where an MCP client shows the error to its user.
        await client.search(limit=1)
        server = create(lambda _: client)
        pipes = await _Pipes().open() if _Pipes.usable() else None
        # What has been loaded so far lives for good, so the garbage collector need not scan it again.
        gc.freeze()
        async with stdio_server(pipes, pipes) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
