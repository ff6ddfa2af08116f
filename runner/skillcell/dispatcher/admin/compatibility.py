"""Compares a new release, of a skill or a whole plugin, with the ones that are there."""

from collections.abc import Iterator, Sequence

from pydantic_core import to_json
from semantic_version import Version

from skillcell.contract import hosts
from skillcell.contract.manifest import Manifest
from skillcell.contract.releases import Review
from skillcell.core.catalog.groups import ReleaseGroup
from skillcell.core.catalog.state import Catalog
from skillcell.core.schema import changes, marks


def review(catalog: Catalog, manifests: Sequence[Manifest]) -> Review:
    first = manifests[0]
    group, version = ReleaseGroup.of(catalog, first.tenant, first.group), first.version
    found = Review(label=f"{group.name}@{version}", number=version, previous=group.previous(version))
    members = {one.manifest.name for one in group.at(found.previous)} if found.previous else set()
    found.breaking += [f"the skill {name} was removed" for name in sorted(members - {one.name for one in manifests})]
    installed = any(skill.newest.origin for skill in group.skills.values())
    grown = bool(members and {one.name for one in manifests} - members)
    for new in manifests:
        skill, about = catalog.skill(new.tenant, new.name), f"in {new.name}, " * bool(new.plugin)
        old = skill and skill.previous(version)
        if old:
            found.previous = (new.plugin and found.previous) or old.manifest.version
            for text, certain in dict(changes.findings(old.manifest, new)).items():
                (found.breaking if certain else found.undecided).append(about + text)
            grown = grown or changes.extends(old.manifest, new)
        # A new major, or a new skill in a plugin, is no way round the admin's consent.
        known = old if old and old.live else skill and (skill.current or old or skill.newest)
        if known or group.skills:
            found.widened += [about + text for text in _widened(known.manifest if known else None, new, installed)]
    if group.newest:
        newest = Version(group.newest).truncate()
        if found.breaking or found.undecided:
            found.number = f"{newest.major + 1}.0.0"
        elif grown or found.widened:
            found.number = f"{newest.major}.{newest.minor + 1}.0"
        else:
            found.number = str(Version(group.newest).next_patch())
    return found


def _widened(old: Manifest | None, new: Manifest, installed: bool) -> Iterator[str]:
    if old and b'"writeOnly":true' in to_json(old.parameters):
        yield from (f"- writeOnly {path}" for path in marks.unmarked(old, new))
    if installed:
        # Another tenant's composite skill calls this tenant's own.
        called = {step.skill for step in new.steps} - {step.skill for step in (old.steps if old else ())}
        yield from (f"+ calls {name}" for name in sorted(called))
    for host in new.permissions.network:
        if not (old and hosts.covered(old.permissions.network, hosts.pattern(host))):
            yield f"+ network {host}"
    for kind in ("secrets", "secret_values"):
        had = getattr(old.permissions, kind) if old else ()
        yield from (f"+ {kind} {name}" for name in getattr(new.permissions, kind) if name not in had)
    yield from (f"+ preload {name}" for name in new.preload if not (old and name in old.preload))
