"""How much a tenant's calls may add to the audit log, whose disk all tenants share."""

from skillcell import limits
from skillcell.core.policy.model import TenantQuotas
from skillcell.core.queue.scripts import LogBudget

_DAY_MS = 86_400_000
# What the log needs for an event's row, hashes and indexes, beyond the event itself.
_ROW_BYTES = 1000


def cost_of(*events: bytes | None) -> int:
    return sum(len(event) + _ROW_BYTES for event in events if event)


def budget_of(quotas: TenantQuotas, free_bytes: int | None) -> LogBudget:
    """Where the log's free disk is known, a tenant gets at most half of it in a day, whatever its quota says."""
    daily = quotas.log_gb_per_day * 1024 * limits.MB
    burst = daily * limits.LOG_BURST_SHARE
    if free_bytes is not None:
        daily, burst = min(daily, free_bytes / 2), min(burst, free_bytes / 4)
    return LogBudget(bytes_per_ms=max(daily / _DAY_MS, 1e-6), burst_bytes=burst)
