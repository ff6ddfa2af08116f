"""A log of a million events: filtered pages and receipts through HTTP, and a whole verification as a process."""

import os
import random
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import psutil

from benchmarks.measure import latency, print_table
from skillcell.contract.names import new_id
from skillcell.core.settings import DispatcherSettings
from skillcell.dispatcher.audit.log import AuditLog

EVENTS = int(os.environ.get("AUDIT_EVENTS", 1_000_000))


def _fill(tenant, draw):
    """Copies of a real call's two events, through the appender's own code, over thirty days. Returns some ids."""
    stack = tenant.stack
    log = AuditLog(DispatcherSettings(**stack.settings, state=stack.home.dispatcher, redis_url="", registry_url=""))
    accepted, finished = ({k: v for k, v in one.items() if k != "seq"} for one in tenant.events(skill="one")[-2:])
    start, ids = datetime.now(UTC) - timedelta(days=30), []
    for batch in range(0, EVENTS, 1000):
        pending = []
        for number in range(batch, batch + 1000, 2):
            # An agent calls only the skills of its own parity, so that two common terms can have no event in common.
            agent = draw.randrange(4)
            facts = {"call_id": new_id(), "agent": f"a{agent}", "skill": f"s{draw.randrange(3) * 2 + agent % 2}"}
            facts["time"] = (start + timedelta(days=30 * number / EVENTS)).isoformat()
            outcome = "timeout" if draw.random() < 0.001 else "success"
            pending += [accepted | facts | {"id": new_id()}, finished | facts | {"id": new_id(), "outcome": outcome}]
        log.append([(event, None) for event in pending])
        ids.append(pending[0]["call_id"])
    return ids, start


def _verify(stack, *options):
    """Its seconds, and its peak resident memory in MB."""
    command, started, peak = [sys.executable, "-m", "skillcell", "audit", "verify", *options], time.monotonic(), 0
    with psutil.Popen(command, env=stack.environment, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.1)
        assert int(process.stdout.read().split()[1]) > EVENTS
    return time.monotonic() - started, peak / 2**20


def run(stack):
    tenant, draw = stack.tenant("audit"), random.Random(0)
    tenant.publish("one", "def run(): pass")
    tenant.data("one")
    ids, start = _fill(tenant, draw)
    middle = (start + timedelta(days=15)).isoformat()
    rows = []
    for title, found, wanted in (
        ("the newest", 100, {"newest_first": True}),
        ("an agent and a skill", 100, {"agent": "a1", "skill": "s3"}),
        ("an agent and a skill that never meet", 0, {"agent": "a1", "skill": "s2"}),
        ("a rare outcome", 100, {"outcome": "timeout"}),
        ("from the middle by time, with an agent", 100, {"since": middle, "agent": "a2"}),
    ):

        def page(wanted=wanted, found=found):
            assert len(tenant.events(limit=100, **wanted)) == found

        rows.append((f"a page of 100: {title}", *vars(latency(page, 50)).values()))

    def receipt():
        assert (
            len(stack.operator.request("GET", f"/v1/calls/{draw.choice(ids)}/receipt", tenant="audit")["entries"]) == 2
        )

    rows.append(("a receipt", *vars(latency(receipt, 200)).values()))
    print_table((f"{EVENTS:,} events", "median ms", "p99 ms"), rows)
    export, key = stack.home.path / "audit.jsonl", stack.admin("GET", "audit/key", tenant="audit")["key"]
    stack.cli("audit", "export", "--tenant", "audit", "--out", export)
    ways = {"from the server": ("--tenant", "audit"), "of an export": ("--file", export, "--key", key)}
    print_table(("a whole verification", "s", "peak MB"), [(way, *_verify(stack, *ways[way])) for way in ways])
