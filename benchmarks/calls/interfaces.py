"""The ways to call a skill through Skillcell."""

import asyncio
import json
import os
import random
import subprocess
import sys
import time
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import docker
import httpx2
from mcp import Client as McpClient
from mcp import StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from benchmarks.calls import usage
from benchmarks.calls.phases import CORES, Way
from benchmarks.calls.skills import COLD_AGENTS
from benchmarks.measure import HttpConnection, check_envelope, http_caller, http_request, once
from skillcell import AsyncClient, Client

PROGRAM = str(Path(sys.executable).with_name("skillcell"))
# Never scaled: without its warm-up, a short phase would measure only the start of cells.
_STEADY_S, _GROWING_S = 0.4, 6


def _until_cells_stay(stack):
    """More callers bring more cells, and starting them is no part of a warm call."""
    last, end = None, time.monotonic() + _GROWING_S
    while time.monotonic() < end:
        cells = {one["Id"]: one["State"] for one in stack.cells()}
        if cells == last and set(cells.values()) == {"running"}:
            return
        last = cells
        time.sleep(_STEADY_S)


def http(one):
    stack, skill = one.tenant.stack, one.skill

    def call(agent="bot"):
        return http_caller(one.tenant.client(agent), skill.name, skill.args, skill.right_data)

    def cold(count):
        times = []
        for agent in COLD_AGENTS[:count]:
            times.append(once(call(agent)))
            # What a call leaves to do, such as the next import, must not slow the next one's start.
            time.sleep(_STEADY_S)
        return times

    return Way(
        "Skillcell, HTTP",
        "new process in a kept container",
        lambda: nullcontext(call()),
        (4 * CORES,),
        partial(usage.of_stack, stack, docker.from_env()),
        partial(_until_cells_stay, stack),
        cold,
    )


def http_single_use(one, isolation):
    """Its cells never stay, and each caller keeps the engine busy."""
    return replace(http(one), isolation=isolation, levels=(2 * CORES,), settle=lambda: time.sleep(_STEADY_S))


def http_mix(ranked, seed):
    """Zipf's law: the skill of rank n is called 1/n as often as the first."""
    calls = [(http_request(one.tenant.client(), one.skill.name, one.skill.args), one.skill.right) for one in ranked]
    weights, seeds = [1 / rank for rank in range(1, len(calls) + 1)], random.Random(seed)

    def caller():
        connection, draw = HttpConnection(ranked[0].tenant.stack.url), random.Random(seeds.random())
        return nullcontext(lambda: connection.call(*draw.choices(calls, weights)[0]))

    return replace(http(ranked[0]), caller=caller)


@contextmanager
def _driven(session):
    """Makes an async caller a plain one. Its loop runs in the calling thread, so no call waits for a hand-over."""
    with closing(asyncio.new_event_loop()) as loop:
        opened, done = loop.create_future(), asyncio.Event()

        # MCP's client has to be entered and left by the same task.
        async def hold():
            async with session() as call:
                opened.set_result(call)
                await done.wait()

        holder = loop.create_task(hold())
        try:
            loop.run_until_complete(asyncio.wait([opened, holder], return_when=asyncio.FIRST_COMPLETED))
            yield lambda: loop.run_until_complete(opened.result()())
        finally:
            done.set()
            loop.run_until_complete(holder)
            loop.run_until_complete(loop.shutdown_asyncgens())


def _variables(one):
    return {"SKILLCELL_URL": one.tenant.stack.url, "SKILLCELL_TOKEN": one.tenant.client().token}


def _through(one, name, caller):
    # These callers take so much CPU themselves that more of them add nothing.
    return replace(http(one), name=f"Skillcell, {name}", caller=caller, levels=(2 * CORES,), cold=None)


def sdk(one):
    @contextmanager
    def caller():
        with Client(one.tenant.stack.url, one.tenant.client().token) as client:
            yield lambda: check_envelope(vars(client.call(one.skill.name, one.skill.args)), one.skill.right_data)

    return _through(one, "SDK", caller)


def async_sdk(one):
    @asynccontextmanager
    async def session():
        async def call():
            check_envelope(vars(await client.call(one.skill.name, one.skill.args)), one.skill.right_data)

        async with AsyncClient(one.tenant.stack.url, one.tenant.client().token) as client:
            yield call

    return _through(one, "async SDK", partial(_driven, session))


@asynccontextmanager
async def _mcp_session(server, skill):
    async def call():
        check_envelope((await client.call_tool(skill.name, skill.args)).structured_content, skill.right_data)

    async with McpClient(server) as client:
        yield call


def mcp_http(one):
    @asynccontextmanager
    async def session():
        headers, url = {"Authorization": f"Bearer {one.tenant.client().token}"}, f"{one.tenant.stack.url}/mcp"
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False) as client,
            _mcp_session(streamable_http_client(url, http_client=client), one.skill) as call,
        ):
            yield call

    return _through(one, "MCP over HTTP", partial(_driven, session))


def mcp_stdio(one):
    bridge = StdioServerParameters(command=PROGRAM, args=["mcp"], env=_variables(one))
    return _through(one, "MCP over stdio", partial(_driven, partial(_mcp_session, bridge, one.skill)))


def cli(one):
    command = [PROGRAM, "call", one.skill.name, "--args", json.dumps(one.skill.args), "--json"]
    environment = os.environ | _variables(one)

    def call():
        check_envelope(json.loads(subprocess.check_output(command, env=environment)), one.skill.right_data)

    return _through(one, "CLI", lambda: nullcontext(call))
