"""What a new policy would change, as lines that a person can check."""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic_core import to_json

from skillcell.contract import SkillcellError
from skillcell.contract.manifest import Manifest
from skillcell.policy import rules
from skillcell.policy.model import Policy


def diff(old: Policy | None, new: Policy, skills: Iterable[Manifest], now: float) -> list[str]:
    """Settings that go and come, then who gains or loses a published skill."""
    published = list(skills)
    lines = []
    for read in (_settings, lambda policy: _rights(policy, published, now)):
        before, after = (set(read(policy)) if policy else set() for policy in (old, new))
        lines += [f"{'+' if line in after else '-'} {line}" for line in sorted(before ^ after)]
    return lines + list(_idle_names(new, published))


def _idle_names(policy: Policy, skills: list[Manifest]) -> Iterator[str]:
    """A misspelt name would leave a skill with no condition at all."""
    for domain, owner in policy.domains.items():
        named = {*owner.runtimes, *(name for condition in owner.conditions for name in condition.skills)}
        published = {skill.name for skill in skills if skill.domain == domain}
        for verb, names in (("restricts", named), ("weighs", set(owner.weights))):
            for name in sorted(names - published):
                yield f"! domains.{domain} {verb} {name}, which is no published skill of that domain"


def _settings(policy: Policy) -> Iterator[str]:
    def flat(path: str, value: Any) -> Iterator[str]:
        if isinstance(value, dict) and value:
            for key, item in value.items():
                yield from flat(f"{path}.{key}", item)
        else:
            for item in value if isinstance(value, list) else [value]:
                yield f"{path[1:]}: {to_json(item).decode()}"

    return flat("", policy.model_dump(mode="json", exclude_defaults=True))


def _rights(policy: Policy, skills: list[Manifest], now: float) -> Iterator[str]:
    for agent in policy.agents:
        for skill in skills:
            try:
                rules.authorise(policy, agent, skill, now)
            except SkillcellError:
                continue
            yield f"{agent} may call {skill.name}"
