"""The operator's ceilings over what a tenant's own policy may allow."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.policy.model import Ceilings, LimitCaps, Policy, Quotas

_DEFAULT_CAPS, _DEFAULT_QUOTAS = LimitCaps(), Quotas()


class Excess(NamedTuple):
    """A setting that is above its ceiling."""

    path: str
    # Infinity for a setting whose absence means no limit.
    value: float
    ceiling_path: str
    ceiling: float
    # The same as `path`, but without a place in a list, which changes when an item is added before it.
    key: str

    def __str__(self) -> str:
        value = "unlimited" if self.value == math.inf else _number(self.value)
        return f"{self.path} is {value}, above {self.ceiling_path} of {_number(self.ceiling)}"


def check_not_raised(policy: Policy, current: Policy) -> None:
    """For a tenant's admin. What is above a ceiling already may stay or go down, so that other changes can be made."""
    in_force: dict[str, float] = {}
    for one in (*_above_ceilings(current), *_above_tenant_quotas(current)):
        in_force[one.key] = max(one.value, in_force.get(one.key, 0))
    for one in (*_above_ceilings(policy), *_above_tenant_quotas(policy)):
        if one.value > in_force.get(one.key, 0):
            hint = f"Ask for less, or ask the operator to raise {one.ceiling_path}."
            raise SkillcellError("forbidden", f"{one} (rule ceiling).", hint, rule="ceiling")


def check_consistent(policy: Policy) -> None:
    """For the operator, who may allow anything, but not both write a ceiling and allow more than it."""
    if policy.ceilings and (above := list(_above_ceilings(policy))):
        needed = {one.ceiling_path: one.value for one in sorted(above, key=lambda one: one.value)}
        fixes = [
            f"take out {path}" if value == math.inf else f"set {path} to {_number(value)}"
            for path, value in needed.items()
        ]
        message = f"The policy of {policy.tenant}: {above[0]}."
        raise SkillcellError("invalid_policy", message, f"Lower what is above, or {' and '.join(fixes)}.")


def describe_excess(policy: Policy) -> list[str]:
    """What the operator allowed without writing a ceiling, or what was stored before there were ceilings."""
    return [str(one) for one in _above_ceilings(policy)][: limits.ISSUES]


def _above_ceilings(policy: Policy) -> Iterator[Excess]:
    ceilings = policy.ceilings or Ceilings()
    for name, domain in policy.domains.items():
        for limit, cap in domain.limits:
            # A cap that was left at its default asks for nothing. `rules.check_cap` holds skills to a lower ceiling.
            if cap > getattr(ceilings, limit) and cap != getattr(_DEFAULT_CAPS, limit):
                path = f"domains.{name}.limits.{limit}"
                yield Excess(path, cap, f"ceilings.{limit}", getattr(ceilings, limit), key=path)
        for number, condition in enumerate(domain.conditions):
            lifetime_s, ceiling_s = condition.approval_expires_in_s, ceilings.approval_expires_in_s
            if condition.then == "require_approval" and lifetime_s > ceiling_s:
                path = f"domains.{name}.conditions[{number}].approval_expires_in_s"
                yield Excess(path, lifetime_s, "ceilings.approval_expires_in_s", ceiling_s, key=f"approvals of {name}")
    days = policy.payload_retention_days or math.inf
    if ceilings.payload_retention_days and days > ceilings.payload_retention_days:
        path = "payload_retention_days"
        yield Excess(path, days, f"ceilings.{path}", ceilings.payload_retention_days, key=path)


def _above_tenant_quotas(policy: Policy) -> Iterator[Excess]:
    """Every call is held to its tenant's quotas too, so those are the ceilings of an agent's."""
    for name, agent in policy.agents.items():
        for quota, value in agent.quotas:
            ceiling = getattr(policy.quotas, quota)
            if value and ceiling and value > ceiling and value != getattr(_DEFAULT_QUOTAS, quota):
                path = f"agents.{name}.quotas.{quota}"
                yield Excess(path, value, f"quotas.{quota}", ceiling, key=path)


def _number(value: float) -> str:
    return str(value).removesuffix(".0")
