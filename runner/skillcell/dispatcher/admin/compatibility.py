"""Compares a new release, of a skill or a whole plugin, with the ones that are there."""

from collections.abc import Iterator, Sequence

from pydantic_core import to_json
from semantic_version import Version

from skillcell.contract import hosts
from skillcell.contract.manifest import Manifest
from skillcell.contract.releases import Review
from skillcell.core.catalog.entries import Release
from skillcell.core.catalog.groups import ReleaseGroup
from skillcell.core.catalog.state import Catalog
from skillcell.core.catalog.versions import SkillVersions
from skillcell.core.schema import changes, marks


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

    for new in manifests:
        skill = catalog.skill(new.tenant, new.name)
        old = skill.previous(version) if skill else None
        prefix = f"in {new.name}, " if new.plugin else ""
        if old:
            if not (new.plugin and found.previous):
                found.previous = old.manifest.version
            for text, certain in dict(changes.findings(old.manifest, new)).items():
                if certain:
                    found.breaking.append(prefix + text)
                else:
                    found.undecided.append(prefix + text)
            adds_features = adds_features or changes.extends(old.manifest, new)
        # Only a group's first release may bring permissions without an admin accepting them. Otherwise a new major, or
        # a new skill in a plugin, would be a way round that consent.
        if skill or group.skills:
            accepted = _with_accepted_permissions(skill, old) if skill else None
            found.widened += [prefix + text for text in _widened(accepted, new, installed)]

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
    """A line for each thing that `new` may reach or show and `old` could not."""
    if old and b'"writeOnly":true' in to_json(old.parameters):
        yield from (f"- writeOnly {path}" for path in marks.unmarked(old, new))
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
