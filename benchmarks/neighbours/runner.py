"""Measures the quiet tenant at rest, and then beside each row."""

import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.neighbours import report, resources, wire
from benchmarks.neighbours.account import Account
from benchmarks.neighbours.process import LoadProcess
from benchmarks.neighbours.quiet import Quiet
from benchmarks.neighbours.rows import AT_REST, ROWS
from tests.support.stack import Stack

_SETTLE_S = 5
# A stack is replaced once rows have left this much behind in it.
_LEFT_MEMORY_MB = 150
_LEFT_DISK_MB = 1000
_LEFT_CELLS = 20


def run_rows(names):
    """Runs the rows with these names, or all. Returns whether every one passed."""
    if unknown := set(names) - set(ROWS):
        sys.exit(f"There is no row {', '.join(sorted(unknown))}. The rows are {', '.join(ROWS)}.")
    waiting = [("at rest", AT_REST), *((name, ROWS[name]) for name in names or ROWS)]
    results = []
    try:
        while waiting:
            _run_on_one_stack(waiting, results)
    finally:
        if results:
            report.print_results(results[1:], results[0])
    return not any(report.faults(result, results[0]) for result in results)


def _run_on_one_stack(waiting, results):
    """Takes rows from `waiting` until one leaves something behind that could affect the next."""
    with _new_stack() as stack:
        fresh = resources.memory(stack)
        while waiting:
            name, row = waiting.pop(0)
            began = time.monotonic()
            result, accounts = _run_row(stack, name, row)
            results.append(result)
            reusable = _clear(stack, accounts) and _like_new(stack, fresh)
            print(f"{name}, {time.monotonic() - began:.0f} s: {report.verdict(result, results[0])}", file=sys.stderr)
            if not reusable:
                return


@contextmanager
def _new_stack():
    with tempfile.TemporaryDirectory() as scratch, Stack(Path(scratch, "home")).running() as stack:
        resources.becomes_idle(stack, 30)
        yield stack


def _run_row(stack, name, row):
    greedy = [Account(stack) for _ in range(row.tenants)]
    quiet_account = greedy[0] if row.same_tenant else Account(stack)
    loads = [row.prepare(account) for account in greedy]
    quiet = Quiet(quiet_account)
    processes = [LoadProcess(stack.url, some) for some in loads]
    resources.becomes_idle(stack, 30)
    with resources.peak_memory(stack) as peak:
        for process in processes:
            process.start()
        experience = quiet.measure(row.seconds)
        tallies = [tally for process in processes for tally in process.finish()]
    got = [*dict.fromkeys(note for account in greedy for note in account.notes)]
    got.append(report.counted(sum((tally.outcomes for tally in tallies), Counter())))
    if ends := _cancel(stack, [request for tally in tallies for request in tally.cancels]):
        got.append(f"when cancelled: {report.counted(ends)}")
    return report.Result(name, experience, peak, "; ".join(got)), {quiet_account, *greedy}


def _cancel(stack, requests):
    """Counts how the calls ended. The newest go first, so that none starts in the place of one that was cancelled."""
    end = time.monotonic() + _SETTLE_S

    def cancel(request):
        with suppress(*wire.BROKEN):
            if time.monotonic() < end:
                outcome = wire.ask_once(stack.url, request, _SETTLE_S).outcome
                return {wire.ACCEPTED: "finished", "200 cancelled": "still open"}.get(outcome, outcome)
        return "unanswered"

    with ThreadPoolExecutor(8) as pool:
        return Counter(pool.map(cancel, reversed(requests)))


def _clear(stack, accounts):
    """Removes the row's tenants, and returns whether the stack then went quiet."""
    end = time.monotonic() + _SETTLE_S
    try:
        while accounts := [account for account in accounts if not account.remove(_SETTLE_S)]:
            if time.monotonic() > end:
                return False
            time.sleep(0.2)
    except wire.BROKEN:
        return False
    return resources.becomes_idle(stack, _SETTLE_S)


def _like_new(stack, fresh):
    now = resources.memory(stack)
    return (
        max(now.redis_mb - fresh.redis_mb, now.dispatcher_mb - fresh.dispatcher_mb) < _LEFT_MEMORY_MB
        and resources.disk_mb(stack) < _LEFT_DISK_MB
        and len(stack.cells()) < _LEFT_CELLS
    )
