"""Moves releases between stages, and decides which version a call gets if it names none.

That version is the *current* one: the newest live release (in production, or else deprecated) of the major that was
promoted last. So a new minor or patch becomes current by reaching production, whereas a new major needs a promotion.

`promoted` is the history that this rests on. It lists, oldest first, the version by which each major became current.
With `("1.0.0", "2.1.0")` calls get the newest live 2.x, and rolling back from 2.1.0 returns to the newest live 1.x.

Everything here acts on a `ReleaseGroup`, so a plugin's skills move together. Its *members* are its releases at one
version. Nothing here writes: the functions return the mutations for `LedgerWriter.commit`.
"""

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

# How many earlier majors a series of rollbacks can return through.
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
    """What `promoted` is once `version` is in production. The first stable version there is promoted by itself."""
    if group.promoted or Version(version).prerelease:
        return group.promoted
    return (version,)


def make_current(group: ReleaseGroup, names: Iterable[str], promoted: tuple[str, ...]) -> list[Change]:
    """The changes that store `promoted` for each of the named skills that does not have it yet."""
    changes = []
    for name in names:
        stored = group.skills[name].promoted if name in group.skills else ()
        if stored != promoted:
            changes.append(Change("current", group.tenant, name, Promotions(promoted=promoted)))
    return changes


def check_fit(catalog: Catalog, members: list[Release]) -> None:
    """Raise unless these releases may serve production now.

    They were checked when they were published, but the policy, the keys and what is in production may have changed.
    """
    for release in members:
        check_not_revoked(release)
        check_signer(release, catalog.keys_for(release))
        rules.check_cap(catalog.policy(release.manifest.tenant), release.manifest)
    if not members[0].live:
        review(catalog, [one.manifest for one in members]).require_compatible(members[0].assumed)


def move(catalog: Catalog, group: ReleaseGroup, version: str, stage: Stage, reason: str = "") -> Iterator[Mutation]:
    """Put a version in a stage."""
    members = group.find(version)
    promoted = group.promoted
    # Production agents can call a deprecated release, so deprecating one that was not live needs the same checks.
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
    """Revoke a version for good, and with it the copies that other tenants installed."""
    members = [release for release in group.find(version) if not release.revoked]
    yield from (_moved(release, "revoked") for release in members)
    copies = installed_copies(catalog, group.tenant, members)
    yield from revoke_installed(group.tenant, copies, "Its publisher revoked it.")


def installed_copies(catalog: Catalog, publisher: str, originals: Iterable[Release]) -> Iterator[Release]:
    """The copies of the publishing tenant's releases that other tenants installed, unless already revoked."""
    for original in originals:
        for tenant in list(catalog.policies):
            copy = catalog.release(tenant, original.manifest.name, original.manifest.version)
            if copy and copy.origin == publisher and not copy.revoked:
                yield copy


def revoke_installed(publisher: str, copies: Iterable[Release], reason: str) -> Iterator[Mutation]:
    """The other tenants' logs name the publishing tenant as the actor, and not its admin."""
    return (replace(_moved(copy, "revoked", reason), actor=f"publisher:{publisher}") for copy in copies)


def _check_not_taken_over(group: ReleaseGroup) -> None:
    """A skill that a plugin has taken over is promoted and rolled back only with that plugin."""
    for skill in group.skills.values():
        if skill.newest.manifest.group != group.name:
            raise part_of_plugin(skill.newest)


def promote(
    catalog: Catalog, group: ReleaseGroup, version: str, type: ReleaseEventType = "release.promoted"
) -> list[Mutation]:
    """Make a version the current one. Newer live releases of its major would outrank it, so they are rolled back."""
    members = group.find(version)
    if Version(version).prerelease:
        raise SkillcellError("conflict", f"{version} is a pre-release.", "Promote a stable version.")
    _check_not_taken_over(group)
    check_fit(catalog, members)
    mutations = [_moved(release, "production", type=type) for release in members]
    mutations[0].changes.extend(make_current(group, group.skills, _after_promoting(group.promoted, version)))
    for skill in group.skills.values():
        for release in skill.stable(major_of(version)):
            if release.live and Version(release.manifest.version) > Version(version):
                mutations.append(_moved(release, "rolled_back"))
    return mutations


def _after_promoting(promoted: tuple[str, ...], version: str) -> tuple[str, ...]:
    """A new major is added to the history. Returning to an earlier major drops the ones that came after it."""
    for position, earlier in enumerate(promoted):
        if major_of(earlier) == major_of(version):
            return (*promoted[:position], min(earlier, version, key=Version))
    return (*promoted[-_REMEMBERED_MAJORS:], version)


def _current_before(group: ReleaseGroup, current: str | None) -> str | None:
    """The version that a rollback returns to: an earlier one of the same major, or else of the major before."""
    same_major = group.live(major_of(current), below=current) if current else None
    if len(group.promoted) <= 1:
        return same_major
    # A release below the version by which its major was promoted has never been current.
    if same_major and Version(same_major) >= Version(group.promoted[-1]):
        return same_major
    return group.live(major_of(group.promoted[-2]))


def roll_back(catalog: Catalog, group: ReleaseGroup) -> tuple[str, list[Mutation]]:
    """Go back to the version that was current before this one. Returns that version, and the mutations."""
    _check_not_taken_over(group)
    current = group.current
    target = _current_before(group, current)
    hint = "Promote the version that you want, or disable this one."
    if target is None:
        raise SkillcellError("conflict", f"{group.name} has no earlier release to return to.", hint)
    try:
        mutations = promote(catalog, group, target, "release.restored")
    except SkillcellError as error:
        raise SkillcellError.of(error.error.model_copy(update={"hint": hint})) from error
    # `promote` has rolled back only what is newer within the target's own major.
    if current and major_of(current) != major_of(target):
        mutations += [_moved(release, "rolled_back") for release in group.at(current)]
    return target, mutations
