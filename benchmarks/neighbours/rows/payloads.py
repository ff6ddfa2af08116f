"""Rows whose arguments, results or files are large, or costly to check."""

import os

from benchmarks.neighbours import wire
from benchmarks.neighbours.loads import Requests
from benchmarks.neighbours.rows import skills
from skillcell.limits import KB, MB

# The sizes here leave room for the rest of a result of 4 MB, and of a request of 8 MB.
LARGEST_RESULT = {"bytes": 4 * MB - 8 * KB}


def largest_arguments():
    return {"text": "x" * (8 * MB - 8 * KB)}


def large_results(account):
    return [Requests([wire.call(account.new_agent(), skills.work(account), LARGEST_RESULT)], clients=8, count=500)]


def empty_rows_with_defaults(account):
    columns = {f"column_{number}": {"type": "string", "default": "not set"} for number in range(20)}
    skill = skills.taking_rows(account, "defaults", {"type": "object", "properties": columns})
    return [Requests([wire.call(account.new_agent(), skill, {"rows": [{}] * 300_000})], clients=1, count=1000)]


def floats(account, token=None):
    skill = skills.taking_rows(account, "floats", {"type": "number"})
    call = wire.call(token or account.new_agent(), skill, {"rows": [1.0] * 1_900_000})
    return [Requests([call], clients=2, count=250)]


def repairs_under_one_of(account):
    def variant(number):
        properties = {"kind": {"const": f"k{number}"}, "n": {"type": "integer"}}
        return {"type": "object", "properties": properties, "required": ["kind", "n"]}

    skill = skills.taking_rows(account, "variants", {"oneOf": [variant(number) for number in range(200)]})
    rows = [{"kind": f"k{number % 200}", "n": "2"} for number in range(1750)]
    return [Requests([wire.call(account.new_agent(), skill, {"rows": rows})], clients=6, count=10_000)]


def dry_runs(account):
    call = wire.call(account.new_agent(), skills.work(account), largest_arguments(), dry_run=True)
    return [Requests([call], clients=4, count=250)]


def large_plan(account):
    skill = skills.work(account)
    steps = [{"id": f"s{number}", "skill": skill, "args": {"bytes": 200 * KB}} for number in range(500)]
    plan = wire.request("POST", "/v1/plans", account.new_agent(), {"steps": steps, "wait_s": 60})
    return [Requests([plan], clients=1, count=6)]


def large_files(account):
    token = account.new_agent()
    upload = wire.request("POST", "/v1/files", token, os.urandom(50 * MB))
    download = wire.request("GET", account.ask(upload)["url"], token)
    return [Requests([upload], clients=4, count=50), Requests([download], clients=4, count=1000)]


def mcp_arguments(account):
    skill = skills.taking_rows(account, "floats", {"type": "number"})
    params = {"name": skill, "arguments": {"rows": [1.5] * 1_000_000}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return [Requests([wire.request("POST", "/mcp", account.new_agent(), message)], clients=4, count=500)]
