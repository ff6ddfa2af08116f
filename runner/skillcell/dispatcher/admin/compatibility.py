"""Compares a new release, of a skill or a whole plugin, with the ones that are there."""

from collections.abc import Iterator, Sequence

from semantic_version import Version

from skillcell.contract import hosts
from skillcell.contract.manifest import Manifest
from skillcell.contract.releases import Review
from skillcell.core.catalog.entries import Release
from skillcell.core.catalog.groups import ReleaseGroup
from skillcell.core.catalog.state import Catalog
from skillcell.core.catalog.versions import SkillVersions
from skillcell.core.schema import changes, marks
from skillcell.dispatcher.admin import slow_work


def review(catalog: Catalog, manifests: Sequence[Manifest]) -> Review:
    """What the new release would break, which permissions it adds, and the version number that would suit it."""
    first = manifests[0]
    version = first.version
    group = ReleaseGroup.of(catalog, first.tenant, first.group)
    found = Review(label=f"{group.name}@{version}", number=version, previous=group.previous(version))

    new_names = {manifest.name for manifest in manifests}
    old_names = {release.manifest.name for release in group.at(found.previous)} if found.previous else set()
    found.breaking += [f"the skill {name} was removed" for name in sorted(old_names - new_names)]
    adds_features = bool(old_names and new_names - old_names)
    installed = any(skill.newest.origin for skill in group.skills.values())

    # For each skill that has one, the release before, and the release whose permissions were accepted.
    before: dict[str, tuple[Manifest, Manifest]] = {}
    accepted: dict[str, tuple[Manifest, Manifest]] = {}
    for new in manifests:
        if skill := catalog.skill(new.tenant, new.name):
            old = skill.previous(version)
            accepted[new.name] = _with_accepted_permissions(skill, old), new
            if old:
                before[new.name] = old.manifest, new
    compared = dict(zip(before, slow_work.for_each(changes.compare, list(before.values())), strict=True))
    unmarked = dict(zip(accepted, slow_work.for_each(marks.unmarked, list(accepted.values())), strict=True))

    for new in manifests:
        prefix = f"in {new.name}, " if new.plugin else ""
        if comparison := compared.get(new.name):
            if not (new.plugin and found.previous):
                found.previous = before[new.name][0].version
            found.breaking += [prefix + text for text in comparison.breaking]
            found.undecided += [prefix + text for text in comparison.undecided]
            adds_features = adds_features or comparison.extends
        # Only a group's first release may bring permissions without an admin accepting them. Otherwise a new major, or
        # a new skill in a plugin, would be a way round that consent.
        if new.name in accepted or group.skills:
            had = accepted[new.name][0] if new.name in accepted else None
            found.widened += [f"{prefix}- writeOnly {path}" for path in unmarked.get(new.name, ())]
            found.widened += [prefix + text for text in _widened(had, new, installed)]

    if group.newest:
        found.number = _next_version(Version(group.newest), found, adds_features)
    return found


def _with_accepted_permissions(skill: SkillVersions, previous: Release | None) -> Manifest:
    """The manifest whose permissions a new release is compared with. A live release's are preferred."""
    if previous and previous.live:
        return previous.manifest
    return (skill.current or previous or skill.newest).manifest


def _next_version(newest: Version, found: Review, adds_features: bool) -> str:
    if found.breaking or found.undecided:
        return f"{newest.major + 1}.0.0"
    if adds_features or found.widened:
        return f"{newest.major}.{newest.minor + 1}.0"
    return str(newest.next_patch())


def _widened(old: Manifest | None, new: Manifest, installed: bool) -> Iterator[str]:
    """A line for each thing that `new` may reach and `old` could not."""
    if installed:
        # The steps of another tenant's composite skill call this tenant's own skills, so a new one needs consent.
        called_before = {step.skill for step in old.steps} if old else set()
        called_now = {step.skill for step in new.steps}
        yield from (f"+ calls {name}" for name in sorted(called_now - called_before))
    for host in new.permissions.network:
        if not (old and hosts.covered(old.permissions.network, hosts.pattern(host))):
            yield f"+ network {host}"
    for kind in ("secrets", "secret_values"):
        had = getattr(old.permissions, kind) if old else ()
        yield from (f"+ {kind} {name}" for name in getattr(new.permissions, kind) if name not in had)
    yield from (f"+ preload {name}" for name in new.preload if not (old and name in old.preload))
