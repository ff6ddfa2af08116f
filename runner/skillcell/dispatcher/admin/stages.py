"""Moves a release between stages, and decides which is current. A plugin's skills move together."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from semantic_version import Version

from skillcell.contract import SkillcellError
from skillcell.contract.releases import Stage
from skillcell.core.catalog.entries import Change, Promotions, Release, StageChange
from skillcell.core.catalog.groups import ReleaseGroup, part_of_plugin
from skillcell.core.catalog.state import Catalog
from skillcell.core.catalog.verification import check_not_revoked, check_signer
from skillcell.core.catalog.versions import major_of
from skillcell.core.events.types import ReleaseChanged, ReleaseEventType
from skillcell.core.policy import rules
from skillcell.dispatcher.admin.compatibility import review
from skillcell.dispatcher.admin.writer import Mutation

_REMEMBERED_MAJORS = 20
_EVENT_OF_STAGE: dict[Stage, ReleaseEventType] = {
    "staged": "release.moved",
    "sandbox": "release.moved",
    "production": "release.moved",
    "deprecated": "release.deprecated",
    "rolled_back": "release.rolled_back",
    "disabled": "release.disabled",
    "revoked": "release.revoked",
}


def release_event(type: ReleaseEventType, release: Release) -> ReleaseChanged:
    manifest = release.manifest
    return ReleaseChanged(
        type=type,
        skill=manifest.name,
        digest=release.digest,
        signer=release.signer,
        origin=release.origin,
        version=manifest.version,
        domain=manifest.domain,
        plugin=manifest.plugin,
        permissions=manifest.permissions.model_dump(),
    )


def _moved(release: Release, stage: Stage, reason: str = "", type: ReleaseEventType | None = None) -> Mutation:
    manifest = release.manifest
    staged = StageChange(version=manifest.version, stage=stage, reason=reason)
    change = Change("stage", manifest.tenant, manifest.name, staged)
    event = release_event(type or _EVENT_OF_STAGE[stage], release)
    return Mutation(manifest.tenant, replace(event, stage=stage, was=release.stage, reason=reason or None), [change])


def first_promotion(group: ReleaseGroup, version: str) -> tuple[str, ...]:
    """The first stable release in production needs no promotion."""
    return group.promoted or (() if Version(version).prerelease else (version,))


def make_current(group: ReleaseGroup, names: Iterable[str], promoted: tuple[str, ...]) -> list[Change]:
    behind = (name for name in names if promoted != (group.skills[name].promoted if name in group.skills else ()))
    return [Change("current", group.tenant, name, Promotions(promoted=promoted)) for name in behind]


def check_fit(catalog: Catalog, members: list[Release]) -> None:
    """The policy, the keys and what is in production may all have changed since these were published."""
    for release in members:
        check_not_revoked(release)
        check_signer(release, catalog.keys_for(release))
        rules.check_cap(catalog.policy(release.manifest.tenant), release.manifest)
    if not members[0].live:
        review(catalog, [one.manifest for one in members]).require_compatible(members[0].assumed)


def move(catalog: Catalog, group: ReleaseGroup, version: str, stage: Stage, reason: str = "") -> Iterator[Mutation]:
    members, promoted = group.find(version), group.promoted
    if stage == "production" or (stage == "deprecated" and not members[0].live):
        check_fit(catalog, members)
        promoted = first_promotion(group, version)
    for release in members:
        if (release.stage, release.reason) != (stage, reason):
            check_not_revoked(release)
            mutation = _moved(release, stage, reason)
            mutation.changes.extend(make_current(group, [release.manifest.name], promoted))
            yield mutation


def revoke(catalog: Catalog, group: ReleaseGroup, version: str) -> Iterator[Mutation]:
    members = [one for one in group.find(version) if not one.revoked]
    yield from (_moved(release, "revoked") for release in members)
    copies = installed_copies(catalog, group.tenant, members)
    yield from revoke_installed(group.tenant, copies, "Its publisher revoked it.")


def installed_copies(catalog: Catalog, publisher: str, originals: Iterable[Release]) -> Iterator[Release]:
    for original in originals:
        for tenant in list(catalog.policies):
            copy = catalog.release(tenant, original.manifest.name, original.manifest.version)
            if copy and copy.origin == publisher and not copy.revoked:
                yield copy


def revoke_installed(publisher: str, copies: Iterable[Release], reason: str) -> Iterator[Mutation]:
    return (replace(_moved(copy, "revoked", reason), actor=f"publisher:{publisher}") for copy in copies)


def _check_whole(group: ReleaseGroup) -> None:
    """A skill that a plugin has taken over has no current version of its own."""
    for skill in group.skills.values():
        if skill.newest.manifest.group != group.name:
            raise part_of_plugin(skill.newest)


def promote(
    catalog: Catalog, group: ReleaseGroup, version: str, type: ReleaseEventType = "release.promoted"
) -> list[Mutation]:
    """Makes it what a call with no version gets. Newer releases of its major would win, so they are rolled back."""
    members, major = group.find(version), major_of(version)
    if Version(version).prerelease:
        raise SkillcellError("conflict", f"{version} is a pre-release.", "Promote a stable version.")
    _check_whole(group)
    check_fit(catalog, members)
    promoted, majors = group.promoted, [major_of(one) for one in group.promoted]
    if major in majors:
        at = majors.index(major)
        promoted = (*promoted[:at], min(promoted[at], version, key=Version))
    else:
        promoted = (*promoted[-_REMEMBERED_MAJORS:], version)
    live = (one for skill in group.skills.values() for one in skill.stable(major) if one.live)
    newer = [one for one in live if Version(one.manifest.version) > Version(version)]
    mutations = [_moved(release, "production", type=type) for release in members]
    mutations[0].changes.extend(make_current(group, group.skills, promoted))
    return mutations + [_moved(release, "rolled_back") for release in newer]


def roll_back(catalog: Catalog, group: ReleaseGroup) -> tuple[str, list[Mutation]]:
    """Returns to the version that was current before this one."""
    _check_whole(group)
    current = group.current
    target = group.live(major_of(current), below=current) if current else None
    # What stood below a major's promoted version was never current.
    if len(group.promoted) > 1 and not (target and Version(target) >= Version(group.promoted[-1])):
        target = group.live(major_of(group.promoted[-2]))
    hint = "Promote the version that you want, or disable this one."
    if target is None:
        raise SkillcellError("conflict", f"{group.name} has no earlier release to return to.", hint)
    try:
        mutations = promote(catalog, group, target, "release.restored")
    except SkillcellError as error:
        raise SkillcellError.of(error.error.model_copy(update={"hint": hint})) from error
    if current and major_of(current) != major_of(target):
        mutations += [_moved(release, "rolled_back") for release in group.at(current)]
    return target, mutations
