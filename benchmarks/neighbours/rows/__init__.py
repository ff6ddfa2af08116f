"""Every row by name. A row's function sets a greedy tenant up, and returns the loads that it will make."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.neighbours.rows import admin, cells, connections, payloads, requests

_TOGETHER_TENANTS = 3


@dataclass
class Row:
    prepare: Callable | None
    # How long the quiet tenant's warm requests are measured. The loads go on through its cold calls.
    seconds: float = 7
    tenants: int = 1
    # Whether the quiet agent belongs to the greedy tenant.
    same_tenant: bool = False


AT_REST = Row(None, seconds=10, tenants=0)

# These also run together.
_CORE = {
    "sleep": Row(cells.sleeping),
    "sleep-4gb": Row(cells.sleeping_with_4_gb),
    "results": Row(payloads.large_results, seconds=30),
    "defaults": Row(payloads.empty_rows_with_defaults),
    "floats": Row(payloads.floats),
    "repairs": Row(payloads.repairs_under_one_of),
    "locked-audit": Row(requests.fetches_while_locked),
    "dry-runs": Row(payloads.dry_runs),
    "refused": Row(requests.refused_calls),
    "revoked": Row(requests.revoked_token),
    "stalled-anonymous": Row(connections.stalled_without_token),
    "stalled": Row(connections.stalled_with_token),
    "unread": Row(connections.never_reading),
    "cold": Row(cells.cold_calls),
    "plan": Row(payloads.large_plan, seconds=15),
    "caps": Row(admin.raised_caps),
}


def _together(account):
    """Each tenant makes its share of every load."""
    return [load.share(_TOGETHER_TENANTS) for row in _CORE.values() for load in row.prepare(account)]


def _greedy_agent(account):
    token = account.new_agent()
    return [*cells.sleeping(account, token), *requests.light_calls(account, token), *payloads.floats(account, token)]


ROWS = _CORE | {
    "cpu": Row(cells.burning_cpu),
    "flood": Row(requests.light_calls),
    "backlog": Row(cells.deep_backlog),
    "search": Row(requests.long_searches),
    "listings": Row(requests.large_listings),
    "files": Row(payloads.large_files),
    "audit": Row(admin.exports_and_verification),
    "policies": Row(admin.large_policies),
    "tokens": Row(admin.many_tokens),
    "idle": Row(connections.idle),
    "mcp": Row(payloads.mcp_arguments),
    "agent": Row(_greedy_agent, same_tenant=True),
    "together": Row(_together, seconds=20, tenants=_TOGETHER_TENANTS),
}
