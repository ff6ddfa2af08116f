"""One light call through each interface, taking turns so that all meet the same machine."""

import asyncio
import statistics
import sys
import time

import httpx2
from mcp import Client as McpClient
from mcp import StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from benchmarks.calls import ARGS, LIGHT, SHAPE, right
from benchmarks.measure import http_caller, latency, print_table
from skillcell import AsyncClient


async def _times(stack, client, args, rounds):
    bridge = StdioServerParameters(
        command=sys.executable,
        args=["-m", "skillcell", "mcp"],
        env={"SKILLCELL_URL": stack.url, "SKILLCELL_TOKEN": client.token},
    )
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {client.token}"}, trust_env=False) as http,
        McpClient(streamable_http_client(f"{stack.url}/mcp", http_client=http)) as over_http,
        McpClient(bridge) as over_stdio,
        AsyncClient(stack.url, client.token) as concurrent,
    ):
        ways = {
            "HTTP": http_caller(client, "light", args, right),
            "SDK": lambda: client.call("light", args),
            "async SDK": lambda: concurrent.call("light", args),
            "MCP over HTTP": lambda: over_http.call_tool("light", args),
            "MCP over stdio": lambda: over_stdio.call_tool("light", args),
        }
        times = {way: [] for way in ways}
        for _ in range(rounds):
            for way, call in ways.items():
                start = time.perf_counter()
                if asyncio.iscoroutine(outcome := call()):
                    await outcome
                times[way].append((time.perf_counter() - start) * 1000)
                # Lets the cell fork again, so that no way pays for the one before it.
                await asyncio.sleep(0.003)
    return {way: statistics.median(found) for way, found in times.items()}


def run(stack):
    tenant = stack.tenant("interfaces")
    shape = SHAPE | {"parameters": SHAPE["parameters"] | {"text": {"type": "string", "required": False}}}
    tenant.publish("light", LIGHT, **shape)
    client = tenant.client()
    small, large = (
        asyncio.run(_times(stack, client, args, n)) for args, n in ((ARGS, 300), (ARGS | {"text": "x" * 1_000_000}, 20))
    )
    rows = [(way, small[way], small[way] - small["HTTP"], large[way]) for way in small]
    for title, words in (
        ("skillcell call", ("call", "light", "--args", '{"a": 2, "b": 3}')),
        ("skillcell --help", ("--help",)),
    ):
        rows.append(
            (title, latency(lambda words=words: stack.cli(*words, SKILLCELL_TOKEN=client.token), 9).median_ms, "", "")
        )
    print_table(("interface", "median ms", "over HTTP, ms", "with a 1 MB argument, ms"), rows)
