"""An official client from before the protocol became stateless, in an environment of its own."""

import json
import subprocess
import sys

from tests.support.stack import ROOT

CLIENT = """
import asyncio, json, sys
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamablehttp_client

url, token, python = sys.argv[1:]
bridge = StdioServerParameters(
    command=python, args=["-m", "skillcell", "mcp"], env={"SKILLCELL_URL": url, "SKILLCELL_TOKEN": token}
)

async def main():
    for transport in (streamablehttp_client(url + "/mcp", {"Authorization": "Bearer " + token}), stdio_client(bridge)):
        async with transport as streams, ClientSession(*streams[:2]) as session:
            revision = (await session.initialize()).protocolVersion
            names = [tool.name for tool in (await session.list_tools()).tools]
            result = await session.call_tool("double", {"n": 21})
            print(json.dumps([revision, names[0], result.structuredContent["data"]]))

asyncio.run(main())
"""


def test_an_older_revision_lists_and_calls_over_both_transports(stack, tenant):
    tenant.publish("double", "def run(args): return 2 * args['n']", parameters={"n": "integer"}, returns="integer")
    command = [ROOT / ".tools/old-mcp/bin/python", "-c", CLIENT, stack.url, tenant.client().token, sys.executable]
    done = subprocess.run(command, capture_output=True, text=True, env={}, timeout=120)
    assert list(map(json.loads, done.stdout.splitlines())) == [["2025-06-18", "double", 42]] * 2, done.stderr
