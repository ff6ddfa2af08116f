"""Rows that hold connections and their buffers."""

from benchmarks.neighbours import wire
from benchmarks.neighbours.loads import SilentClients
from benchmarks.neighbours.rows import payloads, skills
from skillcell.limits import MB


def _stalled(token):
    return [SilentClients(wire.call(token, "work", payloads.largest_arguments())[: 6 * MB], count=100)]


def stalled_without_token(_account):
    return _stalled(None)


def stalled_with_token(account):
    return _stalled(account.new_agent())


def never_reading(account):
    token = account.new_agent()
    call_id = account.ask(wire.call(token, skills.work(account), payloads.LARGEST_RESULT))["call_id"]
    return [SilentClients(wire.request("GET", f"/v1/calls/{call_id}", token), count=100)]


def idle(_account):
    return [SilentClients(b"", count=5000)]
