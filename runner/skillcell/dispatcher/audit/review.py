"""What a security review asks: who reaches across domains, what holds rights, what is unused, what was denied."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date
from typing import Any

import sqlalchemy as sql

from skillcell import limits
from skillcell.contract import hosts
from skillcell.contract.manifest import Manifest, Permissions
from skillcell.core.catalog.state import Catalog
from skillcell.core.policy.model import Policy
from skillcell.dispatcher.audit import usage
from skillcell.dispatcher.audit.tables import accesses

Row = dict[str, Any]
_KINDS = tuple(Permissions.model_fields)


def report(engine: sql.Engine, catalog: Catalog, tenant: str, since: date | None, now: float) -> dict[str, list[Row]]:
    policy, seen = catalog.policy(tenant), Counter[tuple[Any, ...]]()
    query = sql.select(accesses.c.about, accesses.c["count"]).filter_by(tenant=tenant)
    with engine.connect() as connection:
        for about, count in connection.execute(query.where(accesses.c.day >= str(since or date.min))):
            seen[tuple(json.loads(about))] += count
    calls = {
        (row["agent"], row["skill"]): row["calls"] for row in usage.report(engine, tenant, ["agent", "skill"], since)
    }
    # Any release that is not stopped can be named by a call, or be a canary.
    releases = (one for skill in list(catalog.skills.get(tenant, {}).values()) for one in skill.newest_first())
    manifests = [one.manifest for one in releases if one.stage not in ("disabled", "revoked")]
    across = [row | {"calls": calls.get((row["agent"], row["skill"]), 0)} for row in _across(policy, manifests, now)]
    holders = [one for one in manifests if one.permissions != Permissions()]
    denied = [(about[1:], count) for about, count in seen.most_common() if about[0] == "denied"]
    idle = (
        {"kind": "grant", "holder": row["agent"], "what": row["skill"]}
        for row in across
        if not (row["calls"] or seen["read", row["skill"], row["agent"]])
    )
    return {
        "cross_domain": across,
        "privileged": [
            {"skill": one.name, "version": one.version, "domain": one.domain, **dict(one.permissions)}
            for one in holders
        ],
        "unused": [*idle, *_unused(holders, seen, {skill for _, skill in calls}), *_undeclared(policy, holders)],
        "denied": [
            dict(zip(("agent", "skill", "rule", "host"), about, strict=True), count=count)
            for about, count in denied[: limits.REVIEWED_DENIALS]
        ],
    }


def _across(policy: Policy, manifests: list[Manifest], now: float) -> Iterator[Row]:
    skills = {(one.domain, one.name, one.plugin) for one in manifests}
    for domain, name, plugin in sorted(skills, key=str):
        ends: dict[str, list[Any]] = defaultdict(list)
        for grant in policy.domains[domain].grants if domain in policy.domains else ():
            if grant.covers(name, plugin) and grant.in_force(now) and domain not in policy.agents[grant.to].domains:
                ends[grant.to].append(grant.expires_at)
        for agent, times in ends.items():
            yield {"agent": agent, "skill": name, "domain": domain, "expires_at": None if None in times else max(times)}


def _uses(kind: str, allowed: str, used: str) -> bool:
    try:
        return hosts.pattern(allowed).covers(hosts.pattern(used)) if kind == "network" else allowed == used
    except ValueError:
        return False  # A secret in its name was masked.


def _unused(holders: list[Manifest], seen: Counter[tuple[Any, ...]], called: set[str]) -> Iterator[Row]:
    used = defaultdict(list)
    for kind, skill, what in (about for about in seen if about[0] != "denied"):
        used[kind, skill].append(what)
    declared = {(one.name, kind, what) for one in holders for kind in _KINDS for what in getattr(one.permissions, kind)}
    for name, kind, what in sorted(declared):
        # Nobody can tell what a skill does with a value that it is handed.
        if not (name in called if kind == "secret_values" else any(_uses(kind, what, one) for one in used[kind, name])):
            yield {"kind": kind, "holder": name, "what": what}


def _undeclared(policy: Policy, holders: list[Manifest]) -> Iterator[Row]:
    for domain, owner in policy.domains.items():
        for kind in _KINDS:
            declared = {what for one in holders if one.domain == domain for what in getattr(one.permissions, kind)}
            for allowed in getattr(owner.permissions, kind):
                if not any(_uses(kind, allowed, what) for what in declared):
                    yield {"kind": f"cap.{kind}", "holder": domain, "what": allowed}
