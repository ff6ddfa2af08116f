"""Moves a release between stages, and decides which is current. A plugin's skills move together."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from semantic_version import Version

from skillcell.admin.acts import Act, about
from skillcell.catalog.entries import Change, Current, Release, Staged
from skillcell.catalog.releases import check_not_revoked, check_signer
from skillcell.catalog.review import review
from skillcell.catalog.state import Catalog
from skillcell.catalog.units import Unit, part_of_plugin
from skillcell.catalog.versions import major_of
from skillcell.contract import SkillcellError
from skillcell.contract.releases import Stage
from skillcell.policy import rules

_REMEMBERED_MAJORS = 20


def _moved(release: Release, stage: Stage, reason: str = "", type: str = "") -> Act:
    manifest = release.manifest
    staged = Staged(version=manifest.version, stage=stage, reason=reason)
    change = Change("stage", manifest.tenant, manifest.name, staged)
    return about(release, f"release.{type or stage}", [change], stage=stage, was=release.stage, reason=reason or None)


def first_promotion(unit: Unit, version: str) -> tuple[str, ...]:
    """The first stable release in production needs no promotion."""
    return unit.promoted or (() if Version(version).prerelease else (version,))


def make_current(unit: Unit, names: Iterable[str], promoted: tuple[str, ...]) -> list[Change]:
    behind = (name for name in names if promoted != (unit.skills[name].promoted if name in unit.skills else ()))
    return [Change("current", unit.tenant, name, Current(promoted=promoted)) for name in behind]


def check_fit(catalog: Catalog, members: list[Release]) -> None:
    """The policy, the keys and what is in production may all have changed since these were published."""
    for release in members:
        check_not_revoked(release)
        check_signer(release, catalog.keys_for(release))
        rules.check_cap(catalog.policy(release.manifest.tenant), release.manifest)
    if not members[0].live:
        review(catalog, [one.manifest for one in members]).require_compatible(members[0].assumed)


def move(catalog: Catalog, unit: Unit, version: str, stage: Stage, reason: str = "") -> Iterator[Act]:
    members, promoted = unit.find(version), unit.promoted
    if stage == "production" or (stage == "deprecated" and not members[0].live):
        check_fit(catalog, members)
        promoted = first_promotion(unit, version)
    for release in members:
        if (release.stage, release.reason) != (stage, reason):
            check_not_revoked(release)
            act = _moved(release, stage, reason, "moved" if stage in ("staged", "sandbox", "production") else "")
            act.changes.extend(make_current(unit, [release.manifest.name], promoted))
            yield act


def revoke(catalog: Catalog, unit: Unit, version: str) -> Iterator[Act]:
    members = [one for one in unit.find(version) if not one.revoked]
    yield from (_moved(release, "revoked") for release in members)
    copies = installed_copies(catalog, unit.tenant, members)
    yield from revoke_installed(unit.tenant, copies, "Its publisher revoked it.")


def installed_copies(catalog: Catalog, publisher: str, originals: Iterable[Release]) -> Iterator[Release]:
    for original in originals:
        for tenant in list(catalog.policies):
            copy = catalog.release(tenant, original.manifest.name, original.manifest.version)
            if copy and copy.origin == publisher and not copy.revoked:
                yield copy


def revoke_installed(publisher: str, copies: Iterable[Release], reason: str) -> Iterator[Act]:
    return (replace(_moved(copy, "revoked", reason), actor=f"publisher:{publisher}") for copy in copies)


def _check_whole(unit: Unit) -> None:
    """A skill that a plugin has taken over has no current version of its own."""
    for skill in unit.skills.values():
        if skill.newest.manifest.unit != unit.name:
            raise part_of_plugin(skill.newest)


def promote(catalog: Catalog, unit: Unit, version: str, type: str = "promoted") -> list[Act]:
    """Makes it what a call with no version gets. Newer releases of its major would win, so they are rolled back."""
    members, major = unit.find(version), major_of(version)
    if Version(version).prerelease:
        raise SkillcellError("conflict", f"{version} is a pre-release.", "Promote a stable version.")
    _check_whole(unit)
    check_fit(catalog, members)
    promoted, majors = unit.promoted, [major_of(one) for one in unit.promoted]
    if major in majors:
        at = majors.index(major)
        promoted = (*promoted[:at], min(promoted[at], version, key=Version))
    else:
        promoted = (*promoted[-_REMEMBERED_MAJORS:], version)
    live = (one for skill in unit.skills.values() for one in skill.stable(major) if one.live)
    newer = [one for one in live if Version(one.manifest.version) > Version(version)]
    acts = [_moved(release, "production", type=type) for release in members]
    acts[0].changes.extend(make_current(unit, unit.skills, promoted))
    return acts + [_moved(release, "rolled_back") for release in newer]


def roll_back(catalog: Catalog, unit: Unit) -> tuple[str, list[Act]]:
    """Returns to the version that was current before this one."""
    _check_whole(unit)
    current = unit.current
    target = unit.live(major_of(current), below=current) if current else None
    # What stood below a major's promoted version was never current.
    if len(unit.promoted) > 1 and not (target and Version(target) >= Version(unit.promoted[-1])):
        target = unit.live(major_of(unit.promoted[-2]))
    hint = "Promote the version that you want, or disable this one."
    if target is None:
        raise SkillcellError("conflict", f"{unit.name} has no earlier release to return to.", hint)
    try:
        acts = promote(catalog, unit, target, "restored")
    except SkillcellError as error:
        raise SkillcellError.of(error.error.model_copy(update={"hint": hint})) from error
    if current and major_of(current) != major_of(target):
        acts += [_moved(release, "rolled_back") for release in unit.at(current)]
    return target, acts
