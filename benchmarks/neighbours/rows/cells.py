"""Rows that take a worker's slots, memory, cell starts and CPU."""

from benchmarks.neighbours import wire
from benchmarks.neighbours.loads import Requests
from benchmarks.neighbours.rows import skills


def long_calls(token, skill, args, count):
    return Requests([wire.call(token, skill, args, wait_s=0)], clients=1, count=count, cancel_with=token)


def sleeping(account, token=None):
    return [long_calls(token or account.new_agent(), skills.work(account), skills.SLEEP, 400)]


def sleeping_with_4_gb(account):
    return [long_calls(account.new_agent(), skills.work(account, "large", memory_mb=4096), skills.SLEEP, 12)]


def burning_cpu(account):
    return [long_calls(account.new_agent(), skills.work(account, "burner", cpus=4), skills.BURN, 32)]


def _lanes(account, agents, skill_count, args, **fields):
    """A call for each pair of an agent and a skill. No two of them can share a cell."""
    names = [skills.work(account, f"lane-{number}") for number in range(skill_count)]
    tokens = [account.new_agent() for _ in range(agents)]
    return [wire.call(token, name, args, **fields) for name in names for token in tokens]


def cold_calls(account):
    calls = _lanes(account, 50, 3, {})
    return [Requests(calls, clients=24, count=len(calls))]


def deep_backlog(account):
    return [Requests(_lanes(account, 100, 5, {"sleep": 1}, wait_s=0), clients=16, count=20_000)]
