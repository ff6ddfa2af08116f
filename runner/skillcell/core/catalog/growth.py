"""Bounds one tenant's part of the catalog, since every service holds all tenants' records in memory.

Only growth is refused, and only when a change is decided. So stored history that is above a limit still opens, and a
tenant that is above one can still make the changes that add nothing.
"""

from collections.abc import Sequence

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.catalog.entries import Change, Table
from skillcell.core.catalog.state import Catalog
from skillcell.core.policy.model import Policy

# How firmly each stage stops a release.
_STOPPED = {"rolled_back": 1, "disabled": 2, "revoked": 3}


def takes_away(catalog: Catalog, change: Change) -> bool:
    """Whether it only ends or stops something. Such a change may answer an incident, so no limit refuses it."""
    if change.table in ("token", "key"):
        return bool(change.value.revoked)
    if change.table == "stage":
        release = catalog.release(change.tenant, change.name, change.value.version)
        # Only a step further counts, or a loop between two of these stages would escape the rate.
        return release is not None and _STOPPED.get(change.value.stage, 0) > _STOPPED.get(release.stage, 0)
    return change.value is None


def check_policy_size(policy: Policy, current: Policy) -> None:
    before = _measures(current)
    for what, (count, most) in _measures(policy).items():
        if count > max(most, before[what][0]):
            raise _policy_too_large(policy.tenant, count, what, most)


def check_before_validating(document: object, current: Policy) -> None:
    """Counts what is quick to count, because validating a policy takes far longer than parsing it."""
    for what, most in (("agents", limits.POLICY_AGENTS), ("domains", limits.POLICY_DOMAINS)):
        named = document.get(what) if isinstance(document, dict) else None
        if isinstance(named, dict) and len(named) > max(most, len(getattr(current, what))):
            raise _policy_too_large(current.tenant, len(named), what, most)


def _policy_too_large(tenant: str, count: int, what: str, most: int) -> SkillcellError:
    message = f"The policy of {tenant} has {count:,} {what}, and may have {most:,}"
    return _refuse(message, "Take out what is not in use, or ask the operator to apply it.")


def _measures(policy: Policy) -> dict[str, tuple[int, int]]:
    """How much the policy has of each thing, and the most that it may have."""
    domains = policy.domains.values()
    return {
        "agents": (len(policy.agents), limits.POLICY_AGENTS),
        "domains": (len(domains), limits.POLICY_DOMAINS),
        "grants": (sum(len(domain.grants) for domain in domains), limits.POLICY_GRANTS),
        "conditions": (sum(len(domain.conditions) for domain in domains), limits.POLICY_CONDITIONS),
        "bytes with its defaults filled in": (len(to_json(policy)), limits.POLICY_BYTES),
    }


def check_room(catalog: Catalog, tenant: str, changes: Sequence[Change]) -> None:
    """Raise if the tenant has no room for the records that these changes add."""
    counted: dict[Table, tuple[int, str]] = {
        "key": (limits.PUBLISHER_KEYS, "A revoked key stays on record, so ask the operator to add this one."),
        "secret": (limits.SECRETS, "Delete some."),
        "offer": (limits.OFFERS, "Withdraw some."),
    }
    for table, (most, hint) in counted.items():
        known = catalog.records_in(table, tenant)
        added = sum(change.table == table and change.name not in known for change in changes)
        if added and len(known) + added > most:
            raise _refuse(f"Tenant {tenant} has {len(known):,} {table}s, and may have {most:,}", hint)
    if any(change.table == "token" for change in changes):
        _check_room_for_a_token(catalog, tenant)
    added_bytes, most_mb = sum(map(catalog.added_bytes, changes)), catalog.policy(tenant).quotas.catalog_mb
    if added_bytes > 0 and catalog.record_bytes[tenant] + added_bytes > most_mb * limits.MB:
        message = f"The policy, releases, tokens and other records of {tenant} would pass {most_mb:g} MB"
        raise _refuse(message, "Ask the operator to raise quotas.catalog_mb.")


def _check_room_for_a_token(catalog: Catalog, tenant: str) -> None:
    kept = [token for token in catalog.tokens.values() if token.tenant == tenant]
    if len(kept) >= limits.KEPT_TOKENS:
        message = f"Tenant {tenant} has {len(kept):,} tokens on record, and may have {limits.KEPT_TOKENS:,}"
        raise _refuse(message, "A token stays on record until a week after it expires. The operator can make more.")
    if len(kept) >= limits.LIVE_TOKENS and (live := sum(token.live for token in kept)) >= limits.LIVE_TOKENS:
        raise _refuse(f"Tenant {tenant} has {live:,} live tokens, and may have {limits.LIVE_TOKENS:,}", "Revoke some.")


def _refuse(message: str, hint: str) -> SkillcellError:
    # Waiting does not help, so this is not `rate_limited`, which clients would retry.
    return SkillcellError("too_large", f"{message} (rule catalog-size).", hint, rule="catalog-size")
