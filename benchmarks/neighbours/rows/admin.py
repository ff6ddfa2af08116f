"""Rows of a tenant's own admin."""

import os
from contextlib import closing

import psutil

from benchmarks.neighbours import wire
from benchmarks.neighbours.loads import Requests
from benchmarks.neighbours.rows import cells, skills
from skillcell.contract import SkillcellError
from skillcell.limits import MB


def _apply(account, **changes):
    return wire.request("POST", "/v1/admin/policies", account.admin, [account.policy | changes])


def raised_caps(account):
    """It tries the most that a skill can declare, then much of this machine, then what the default caps allow."""
    caps = {"timeout_s": 86_400, "memory_mb": 1024 * 1024, "cpus": 64}
    answer = wire.ask_once(account.url, _apply(account, domains={"orders": {"limits": caps}}))
    account.notes.append(f"caps: {answer.outcome}")
    sizes = {
        "largest": {"timeout_s": 3600, "memory_mb": 65_536, "cpus": 64},
        "machine": {"timeout_s": 3600, "memory_mb": psutil.virtual_memory().total // MB // 4, "cpus": os.cpu_count()},
        "usual": {"memory_mb": 4096, "cpus": 4},
    }
    token, loads = account.new_agent(), []
    for name, limits in sizes.items():
        try:
            loads.append(cells.long_calls(token, skills.work(account, name, **limits), skills.BURN, 6))
        except SkillcellError as refusal:
            account.notes.append(f"{name} skill: {refusal.error.rule or refusal.error.code}")
    return loads


def exports_and_verification(account):
    dry_run = wire.call(account.new_agent(), skills.work(account), {}, dry_run=True)
    with closing(wire.Connection(account.url, 60)) as connection:
        logged = sum(connection.ask(dry_run).outcome == wire.ACCEPTED for _ in range(3000))
    account.notes.append(f"a log of {logged:,} dry runs")
    export = wire.request("GET", "/v1/admin/audit/export", account.admin)
    verify = wire.request("POST", "/v1/admin/audit/verify", account.admin, {})
    return [Requests([export], clients=8, count=10_000), Requests([verify], clients=8, count=10_000)]


def large_policies(account):
    """Two policies take turns, so that each apply is a change. The smaller pair is for when the larger is refused."""

    def applies(size):
        agents = ({f"{prefix}-{n}": {"domains": ["orders"]} for n in range(size)} for prefix in ("red", "blue"))
        return Requests([_apply(account, agents=some) for some in agents], clients=2, count=500)

    return [applies(20_000), applies(1000)]


def many_tokens(account):
    body = {"tenant": account.name, "role": "agent", "name": "agent-0"}
    return [Requests([wire.request("POST", "/v1/admin/tokens", account.admin, body)], clients=16, count=50_000)]
