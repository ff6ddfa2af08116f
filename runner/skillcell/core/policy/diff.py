"""What a new policy would change, as lines that a person can check."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pydantic_core import to_json

from skillcell.contract.manifest import Manifest
from skillcell.core.policy.model import Policy


def diff(
    old: Policy | None, new: Policy, skills: Iterable[Manifest], skills_of: Callable[[Policy, str], Iterable[str]]
) -> list[str]:
    """The settings that are removed and added, who gains or loses a published skill, and then warnings.

    `skills_of` gives the names of the skills that an agent may call under a policy.
    """

    def rights(policy: Policy) -> Iterator[str]:
        return (f"{agent} may call {name}" for agent in policy.agents for name in skills_of(policy, agent))

    published = list(skills)
    lines = []
    for read in (_settings, rights):
        before = set(read(old)) if old else set()
        after = set(read(new))
        lines += [f"{'+' if line in after else '-'} {line}" for line in sorted(before ^ after)]
    return lines + list(_unmatched_names(new, published))


def _unmatched_names(policy: Policy, skills: list[Manifest]) -> Iterator[str]:
    """Warn of names that match no published skill. A misspelt one would leave a skill with no condition at all."""
    for domain, owner in policy.domains.items():
        named = {*owner.runtimes, *(name for condition in owner.conditions for name in condition.skills)}
        published = {skill.name for skill in skills if skill.domain == domain}
        for verb, names in (("restricts", named), ("weighs", set(owner.weights))):
            for name in sorted(names - published):
                yield f"! domains.{domain} {verb} {name}, which is no published skill of that domain"
    known = {name for skill in skills for name in (skill.name, skill.group)}
    plugins = known - {one.name for one in skills}
    plugin_of = {one.name: one.group for one in skills if one.group != one.name}
    for domain, owner in policy.domains.items():
        for name in sorted(plugins & {name for grant in owner.grants for name in grant.skills}):
            yield f"! domains.{domain} grants the skill {name}, which is a plugin: write `plugins: [{name}]`"
    for agent, member in policy.agents.items():
        for name in sorted(member.pins.keys() & plugin_of.keys()):
            yield f"! agents.{agent} is pinned to {name} alone, and not to the rest of the plugin {plugin_of[name]}"
        for name in sorted(member.pins.keys() - known):
            yield f"! agents.{agent} is pinned to {name}, which is no published skill or plugin"


def _settings(policy: Policy) -> Iterator[str]:
    """One line for each value that is not a default, as `path: value`."""

    def flat(path: str, value: Any) -> Iterator[str]:
        if isinstance(value, dict) and value:
            for key, item in value.items():
                yield from flat(f"{path}.{key}", item)
        else:
            for item in value if isinstance(value, list) else [value]:
                yield f"{path[1:]}: {to_json(item).decode()}"

    return flat("", policy.model_dump(mode="json", exclude_defaults=True))
