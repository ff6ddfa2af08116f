"""Which release an agent gets of a skill, and whether it may call that. Calls, listings and reports all ask here."""

from collections.abc import Iterator

from semantic_version import Version

from skillcell.contract import SkillcellError
from skillcell.contract.errors import quote
from skillcell.core.catalog.entries import Release
from skillcell.core.catalog.state import Catalog
from skillcell.core.catalog.verification import check_not_stopped, check_signer
from skillcell.core.catalog.versions import SkillVersions
from skillcell.core.policy import ranges, rules
from skillcell.core.policy.model import Agent, Policy

_STRANGER = Agent()


def permit(
    catalog: Catalog, policy: Policy, agent: str, skill: SkillVersions, wanted: str | None, now: float
) -> tuple[Release, str]:
    """The release that the agent gets, and the rule that allows the call. Raises if there is none."""
    member = policy.agents.get(agent, _STRANGER)
    release = skill.resolve(wanted, member)
    pin = skill.pin(member)
    manifest = (release or skill.newest).manifest
    # Authorised first, so that a stranger to the domain learns nothing of its versions.
    rule = rules.authorise(policy, agent, manifest, now)
    if pin and wanted and not (release and matches(release, pin)):
        message = f"{agent} is pinned to {manifest.name} {pin}, which {quote(wanted)} is outside (rule pin)."
        raise SkillcellError("forbidden", message, "Name no version, or have an admin move the pin.", rule="pin")
    if release is None:
        versions = ", ".join([one.manifest.version for one in skill.newest_first() if one.live][:10])
        missing = f"version {quote(wanted or pin)}" if wanted or pin else "current version"
        message = f"{manifest.name} has no {missing}."
        raise SkillcellError("not_found", message, f"Its newest versions: {versions or 'none'}.")
    check_not_stopped(release)
    if release.stage in ("staged", "sandbox") and release.stage != member.environment:
        where = "staged" if release.stage == "staged" else "only in the sandbox"
        message, hint = f"{manifest.label} is {where} (rule stage).", "Call another version, or have it promoted."
        raise SkillcellError("forbidden", message, hint, rule="stage")
    check_signer(release, catalog.keys_for(release))
    return release, rule


def matches(release: Release, wanted: str | None) -> bool:
    return not wanted or Version(release.manifest.version) in ranges.parse(wanted)


def default_release(
    catalog: Catalog, policy: Policy, agent: str, skill: SkillVersions, now: float
) -> tuple[Release, str] | None:
    """What `permit` gives a call that names no version, or None if it would refuse."""
    try:
        return permit(catalog, policy, agent, skill, None, now)
    except SkillcellError:
        return None


def callable_releases(catalog: Catalog, policy: Policy, agent: str, now: float) -> Iterator[tuple[Release, str]]:
    """The default release of each skill that the agent may call, with its rule, in the order of their names."""
    for _, skill in sorted(catalog.skills.get(policy.tenant, {}).items()):
        if found := default_release(catalog, policy, agent, skill, now):
            yield found
