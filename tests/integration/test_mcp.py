import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.extensions.skills.client import SkillsClient, SkillsClientExtension
from mcp.shared.exceptions import MCPError

from tests.support.stack import ROOT

RETURNS = {"type": "object", "properties": {"sum": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}}


@pytest.fixture(scope="module")
def shop(stack):
    tenant = stack.tenant("mcp")
    code = "def run(args): return {'sum': args['a'] + args['b']}"
    tenant.publish("add", code, parameters={"a": "integer", "b": "integer"}, returns=RETURNS)
    files = {"references/风格 guide.md": "# 指南", "assets/logo.bin": b"\xff\0"}
    tenant.publish("house_style", None, files, description="How we write:\n«plainly» 🙂")
    for number in range(30):
        tenant.publish(f"ledger-{number}", None, domain="finance", description=f"Explain account {number}.")
    tenant.publish("vat", None, domain="finance", description="Explain value added tax.")
    return tenant


def session(shop, work, agent="bot", transport="http", **options):
    token = shop.client(agent).token

    @asynccontextmanager
    async def over_http():
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60) as http,
            streamable_http_client(f"{shop.stack.url}/mcp", http_client=http) as streams,
        ):
            yield streams

    recipe = json.loads((ROOT / "examples/recipes/mcp.json").read_text())["mcpServers"]["skillcell"]
    assert set(recipe["env"]) == {"SKILLCELL_URL", "SKILLCELL_TOKEN"}
    recipe["env"] = {"SKILLCELL_URL": shop.stack.url, "SKILLCELL_TOKEN": token, "PATH": os.path.dirname(sys.executable)}

    async def run():
        async with Client(over_http() if transport == "http" else StdioServerParameters(**recipe), **options) as client:
            return await work(client)

    return asyncio.run(run())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_the_official_client_lists_and_calls(shop, transport, mode):
    async def work(client):
        calls = [("add", {"a": 2, "b": "3"}), ("add", {"a": 2}), ("vat", {})]
        return (await client.list_tools()).tools, *[await client.call_tool(*call) for call in calls]

    tools, added, wrong, theirs = session(shop, work, transport=transport, mode=mode)
    assert [tool.name for tool in tools] == [
        "add",
        "house_style",
        "skillcell__describe",
        "skillcell__plan",
        "skillcell__result",
    ]
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", tool.name) for tool in tools)
    assert (tools[0].input_schema["required"], tools[0].annotations.read_only_hint) == (["a", "b"], True)
    assert "sum" in tools[0].output_schema["properties"]["data"]["properties"]
    assert (added.is_error, added.structured_content["data"]) == (False, {"sum": 5})
    assert (wrong.is_error, wrong.structured_content["error"]["issues"][0]["path"]) == (True, "b")
    assert (theirs.is_error, theirs.structured_content["error"]["rule"]) == (True, "domain-ownership")


def test_a_large_catalog_is_search_describe_and_call(shop):
    async def work(client):
        names = [tool.name for tool in (await client.list_tools()).tools]
        found = json.loads((await client.call_tool("skillcell__search", {"query": "value added tax"})).content[0].text)
        best = {"skill": found["skills"][0]["name"]}
        described = await client.call_tool("skillcell__describe", best)
        return (
            names,
            found,
            described,
            await client.call_tool("skillcell__call", best | {"trace_id": found["trace_id"]}),
        )

    names, found, described, called = session(shop, work, agent="clerk")
    assert names == [f"skillcell__{verb}" for verb in ("search", "describe", "call", "plan", "result")]
    assert (found["skills"][0]["name"], described.content[0].text[-13:]) == ("vat", "Instructions.")
    assert shop.events(call_id=called.structured_content["call_id"])[0]["trace_id"] == found["trace_id"]


def test_instructions_and_references_come_through_the_skills_extension(shop):
    async def work(client):
        skills = SkillsClient(client)
        listed = (await skills.list_skills()).skills
        with pytest.raises(MCPError, match="domain-ownership"):
            await skills.get_skill("skill://vat/SKILL.md")
        paths = ("SKILL.md", "references/风格 guide.md", "assets/logo.bin")
        return listed, [await skills.read_file(listed[1], path) for path in paths]

    async def count(client):
        return len((await SkillsClient(client).list_skills()).skills)

    # The client checks each file against its digest, and SKILL.md against its entry.
    listed, (main, guide, logo) = session(shop, work, extensions=[SkillsClientExtension()])
    assert [skill.name for skill in listed] == ["add", "house-style"]
    assert (main.text.endswith("Instructions.\n"), guide.text, logo.content) == (True, "# 指南", b"\xff\0")
    assert session(shop, count, agent="clerk", extensions=[SkillsClientExtension()]) == 31


def test_only_an_agent_that_is_no_web_page_gets_in(shop):
    def status(token=None, **headers):
        headers |= {
            "Authorization": f"Bearer {token or shop.client().token}",
            "Accept": "application/json, text/event-stream",
        }
        ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
        return httpx2.post(f"{shop.stack.url}/mcp", json=ping, headers=headers, trust_env=False).status_code

    assert status() == 200
    assert (status("wrong"), status(shop.token("x", "auditor")["token"])) == (401, 403)
    assert {status(Origin=origin) for origin in ("http://page.example", "null", shop.stack.url)} == {403}
    assert {status(Host=host) for host in ("rebound.example", "127.0.0.1.rebound.example:80")} == {403}


def test_the_bridge_outlives_a_line_that_is_too_long(shop):
    environment = shop.stack.environment | {"SKILLCELL_URL": shop.stack.url, "SKILLCELL_TOKEN": shop.client().token}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([Path(sys.executable).with_name("skillcell"), "mcp"], env=environment, **pipes) as bridge:
        bridge.stdin.write(b"x" * 70_000_000 + b'\n{"jsonrpc": "2.0", "id": 7, "method": "ping"}\n')
        bridge.stdin.flush()
        assert any(json.loads(line).get("id") == 7 for line in bridge.stdout)
        assert b"larger than 64 MB" in bridge.communicate()[1]
    assert bridge.returncode == 0
