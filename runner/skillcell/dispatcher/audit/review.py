"""Answers a security review: who reaches across domains, what has permissions, what is unused, what was denied."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import date, datetime
from typing import Any

import sqlalchemy as sql

from skillcell import limits
from skillcell.contract import hosts
from skillcell.contract.manifest import Manifest, Permissions
from skillcell.contract.review import (
    CrossDomainAccess,
    DenialCount,
    PrivilegedRelease,
    SecurityReview,
    UnusedPermission,
)
from skillcell.core.catalog.state import Catalog
from skillcell.core.policy.model import Policy
from skillcell.dispatcher.audit.log import AuditLog
from skillcell.dispatcher.audit.tables import accesses
from skillcell.dispatcher.audit.usage import UsageReporter

# How often each access happened. `tallies.py` writes the keys, which have these shapes:
# ("denied", agent, skill, rule, host), ("read", skill, agent), ("network", skill, host) and ("secrets", skill, name).
AccessCounts = Counter[tuple[Any, ...]]
_PERMISSION_KINDS = tuple(Permissions.model_fields)


class SecurityReviewer:
    """Compares what a tenant's policy and releases allow with what its audit log shows was used."""

    def __init__(self, log: AuditLog, usage: UsageReporter, catalog: Catalog, now: Callable[[], float]) -> None:
        self._engine = log.engine
        self._usage = usage
        self._catalog = catalog
        self._now = now

    def report(self, tenant: str, since: date | None) -> SecurityReview:
        policy = self._catalog.policy(tenant)
        # The usage report comes first, because it brings the log up to date.
        rows = self._usage.report(tenant, ["agent", "skill"], since).usage
        calls = {(row["agent"], row["skill"]): row["calls"] for row in rows}
        counts = self._access_counts(tenant, since)
        manifests = self._runnable_manifests(tenant)
        privileged = [manifest for manifest in manifests if manifest.permissions != Permissions()]
        cross_domain = list(_cross_domain(policy, manifests, calls, self._now()))
        return SecurityReview(
            cross_domain=cross_domain,
            privileged=[
                PrivilegedRelease(skill=one.name, version=one.version, domain=one.domain, **dict(one.permissions))
                for one in privileged
            ],
            unused=[
                *_unused_grants(cross_domain, counts),
                *_unused_permissions(privileged, counts, {skill for _, skill in calls}),
                *_unused_caps(policy, privileged),
            ],
            denied=_most_denied(counts),
        )

    def _access_counts(self, tenant: str, since: date | None) -> AccessCounts:
        counts = AccessCounts()
        query = sql.select(accesses.c.about, accesses.c["count"]).filter_by(tenant=tenant)
        with self._engine.connect() as connection:
            for about, count in connection.execute(query.where(accesses.c.day >= str(since or date.min))):
                counts[tuple(json.loads(about))] += count
        return counts

    def _runnable_manifests(self, tenant: str) -> list[Manifest]:
        """Not only the current releases: any that is not stopped can be named by a call, or become a canary."""
        skills = list(self._catalog.skills.get(tenant, {}).values())
        releases = (release for skill in skills for release in skill.newest_first())
        return [release.manifest for release in releases if release.stage not in ("disabled", "revoked")]


def _cross_domain(
    policy: Policy, manifests: list[Manifest], calls: dict[tuple[str, str], int], now: float
) -> Iterator[CrossDomainAccess]:
    skills = {(manifest.domain, manifest.name, manifest.plugin) for manifest in manifests}
    for domain, skill, plugin in sorted(skills, key=str):
        if domain not in policy.domains:
            continue
        expiries: dict[str, list[datetime | None]] = defaultdict(list)
        for grant in policy.domains[domain].grants:
            if grant.covers(skill, plugin) and grant.in_force(now) and domain not in policy.agents[grant.to].domains:
                expiries[grant.to].append(grant.expires_at)
        for agent, times in expiries.items():
            # The access lasts as long as the agent's longest grant.
            expires_at = None if None in times else max(filter(None, times))
            count = calls.get((agent, skill), 0)
            yield CrossDomainAccess(agent=agent, skill=skill, domain=domain, expires_at=expires_at, calls=count)


def _unused_grants(cross_domain: list[CrossDomainAccess], counts: AccessCounts) -> Iterator[UnusedPermission]:
    for access in cross_domain:
        if not access.calls and not counts["read", access.skill, access.agent]:
            yield UnusedPermission(kind="grant", holder=access.agent, what=access.skill)


def _unused_permissions(
    privileged: list[Manifest], counts: AccessCounts, called: set[str]
) -> Iterator[UnusedPermission]:
    """What a release declares, and no call of its skill has used."""
    used = defaultdict(list)
    for kind, skill, what in (access for access in counts if access[0] != "denied"):
        used[kind, skill].append(what)
    declared: set[tuple[str, str, str]] = set()
    for manifest in privileged:
        for kind in _PERMISSION_KINDS:
            declared.update((manifest.name, kind, what) for what in getattr(manifest.permissions, kind))
    for skill, kind, what in sorted(declared):
        if kind == "secret_values":
            # Nobody can tell what a skill does with a value that it is handed, so any call counts as a use.
            was_used = skill in called
        else:
            was_used = any(_covers(kind, what, one) for one in used[kind, skill])
        if not was_used:
            yield UnusedPermission(kind=kind, holder=skill, what=what)


def _unused_caps(policy: Policy, privileged: list[Manifest]) -> Iterator[UnusedPermission]:
    """What the policy lets a domain's releases declare, and none of them does."""
    for name, domain in policy.domains.items():
        own = [manifest for manifest in privileged if manifest.domain == name]
        for kind in _PERMISSION_KINDS:
            declared = {what for manifest in own for what in getattr(manifest.permissions, kind)}
            for allowed in getattr(domain.permissions, kind):
                if not any(_covers(kind, allowed, what) for what in declared):
                    yield UnusedPermission(kind=f"cap.{kind}", holder=name, what=allowed)


def _covers(kind: str, allowed: str, used: str) -> bool:
    if kind != "network":
        return allowed == used
    try:
        return hosts.pattern(allowed).covers(hosts.pattern(used))
    except ValueError:
        # The logged host held a secret, which was masked, so it is no longer a valid name.
        return False


def _most_denied(counts: AccessCounts) -> list[DenialCount]:
    denials = Counter({access[1:]: count for access, count in counts.items() if access[0] == "denied"})
    return [
        DenialCount(agent=agent, skill=skill, rule=rule, host=host, count=count)
        for (agent, skill, rule, host), count in denials.most_common(limits.REVIEWED_DENIALS)
    ]
