"""Publishes a skill. Nothing is callable until the last step, so a failure leaves nothing half-published."""

from dataclasses import dataclass
from typing import NamedTuple

from semantic_version import Version

from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.contract.admin import ImageRef
from skillcell.contract.manifest import Manifest
from skillcell.contract.releases import Review, Terms
from skillcell.contract.strict import read_stored
from skillcell.core.catalog.entries import Release
from skillcell.publish import trials
from skillcell.publish.access import RegistryAccess, SigningCommand
from skillcell.publish.builder import Builder, Progress, quiet
from skillcell.publish.naming import FIRST_VERSION
from skillcell.publish.plugins import SkillGroup
from skillcell.publish.source import Source


@dataclass(frozen=True)
class Published:
    """The outcome of publishing one skill."""

    ref: ImageRef
    # False if the same content was already released.
    changed: bool
    warnings: list[str]
    # False while it waits for a signature and `skillcell release`.
    released: bool = True
    # How it differs from the release before.
    review: Review | None = None
    # All the images that are released with it, its own included.
    together: tuple[ImageRef, ...] = ()


class ReleaseStatus(NamedTuple):
    """Whether calls get a release."""

    # The name by which it is promoted: its plugin's, or its own.
    group: str
    stage: str
    # The version that calls with no version get.
    current: str | None


class Publisher(Builder):
    """Publishes and tests the skills of one tenant. Several threads may use it at once."""

    def __init__(
        self,
        connection: Connection,
        access: RegistryAccess,
        key: str | SigningCommand | None,
        tenant: str | None,
        release: bool = True,
        terms: Terms | None = None,
    ) -> None:
        """With `release` false, it pushes images but leaves signing and releasing them to the admin."""
        super().__init__(connection, access, key, tenant)
        self._release = release
        self._terms = terms or Terms()

    def publish(self, source: Source, progress: Progress = quiet) -> Published:
        return self.publish_together(SkillGroup([source]), progress)[0]

    def publish_together(self, group: SkillGroup, progress: Progress = quiet) -> list[Published]:
        sources = group.sources
        known = self.releases(group.name)
        newest = max((one.manifest.version for one in known), key=Version, default=None)
        manifests = self._manifests(group)

        # 1. Stop if nothing has changed. But what a revoked key signed proves nothing, so that is built again.
        same = _unchanged_releases(known, manifests, group.version or newest, any_base=bool(group.version))
        if same and all(one.signer in self._trusted for one in same):
            return [Published(one.ref, False, source.warnings) for one, source in zip(same, sources, strict=True)]

        # 2. Compare it with the release before, unless this only signs an existing version again. The schemas of
        # pydantic models are not known until a cell has read them, so those are judged after the build.
        manifests = _with_version(manifests, group.version or _next_patch(newest))
        typed = any(source.typed for source in sources)
        review = None
        if not (same and group.version):
            review = self._review(manifests, judge=bool(group.version) and not typed)

        # 3. Build and try each skill.
        built = [self._build(*pair, known, progress) for pair in zip(sources, manifests, strict=True)]
        manifests = [one.manifest for one in built]
        if review and typed:
            review = self._review(manifests, judge=bool(group.version))
        if review and not group.version:
            manifests = _with_version(manifests, review.number)

        # 4. Push the images, and then sign and release them all at once.
        refs = [one.assembly.push(manifest) for one, manifest in zip(built, manifests, strict=True)]
        if self._release:
            progress("signing and releasing")
            release(self._connection, [self.sign(ref) for ref in refs], self._terms, plugin=bool(group.plugin))
            for one, manifest in zip(built, manifests, strict=True):
                one.warnings.extend(self._overlaps(manifest))
        return [
            Published(ref, True, one.warnings, released=self._release, review=review, together=tuple(refs))
            for ref, one in zip(refs, built, strict=True)
        ]

    def _manifests(self, group: SkillGroup) -> list[Manifest]:
        manifests = [self.manifest(source) for source in group.sources]
        if not group.plugin:
            return manifests
        plugin = {
            "plugin": group.plugin.name,
            "plugin_description": group.plugin.description,
            "plugin_skills": tuple(manifest.name for manifest in manifests),
        }
        return [manifest.model_copy(update=plugin) for manifest in manifests]

    def _review(self, manifests: list[Manifest], judge: bool) -> Review:
        """Refuse now what the dispatcher would refuse at the end. With `judge`, the version must fit the changes."""
        review = Review.model_validate(self._connection.request("POST", "/v1/admin/releases/check", manifests))
        if judge:
            review.require_compatible(self._terms.assume_compatible)
        review.require_accepted(self._terms.accept_permissions)
        return review

    def _overlaps(self, manifest: Manifest) -> list[str]:
        """Warnings about the skills that search could confuse with this one.

        It asks after the release, so that skills published together see each other, and so it must not raise.
        """
        try:
            return list(self._connection.request("POST", "/v1/admin/search/overlaps", manifest)["warnings"])
        except SkillcellError as error:
            return [f"It was not compared with the other skills: {error.error.message}"]

    def test(self, source: Source, drawn: int, progress: Progress = quiet) -> trials.TrialReport:
        """Tries a skill in a cell, and releases nothing."""
        assembly, manifest = self.assemble(source, self.manifest(source), self.releases(source.settings.name), progress)
        _, report = self._run_trial(source, manifest, assembly, progress, drawn=drawn)
        advice = source.warnings + self._missing_dependencies(source, manifest) + report.advice
        return trials.TrialReport(report.results, advice)

    def releases(self, name: str | None) -> list[Release]:
        """The tenant's own releases of a skill or plugin, or of all. Those installed from others are left out."""
        listed = self._connection.get_all("/v1/admin/releases", tenant=self.tenant, name=name)
        return [read_stored(Release, one) for one in listed["releases"] if not one["origin"]]

    def release_status(self, ref: ImageRef) -> ReleaseStatus:
        listed = self._connection.get_all("/v1/admin/releases", tenant=self.tenant, name=ref.name)
        found = next(read_stored(Release, one) for one in listed["releases"] if one["digest"] == ref.digest)
        return ReleaseStatus(found.manifest.group, found.stage, listed["current"].get(ref.name))

    def start_canary(self, name: str, version: str, percent: float) -> None:
        path = f"/v1/admin/releases/{name}/{version}/canary"
        self._connection.request("POST", path, {"percent": percent}, tenant=self.tenant)

    def resign(self, release: Release) -> str:
        """Adds a signature to a release that is trusted now. Returns the id of the key that it is then trusted by."""
        if release.signer not in self._trusted:
            message = f"The key that signed {release.manifest.label} is revoked, so its image proves nothing."
            raise SkillcellError("untrusted_image", message, "Publish it again from its folder.", rule="signature")
        self._connection.request("POST", "/v1/admin/releases", self.sign(release.ref))
        return next(one.signer for one in self.releases(release.manifest.name) if one.digest == release.digest)


def release(connection: Connection, refs: list[ImageRef], terms: Terms, plugin: bool) -> None:
    if plugin:
        connection.request("POST", "/v1/admin/plugins", {"images": refs, **dict(terms)})
    else:
        connection.request("POST", "/v1/admin/releases", dict(refs[0]) | dict(terms))


def _next_patch(newest: str | None) -> str:
    return str(Version(newest).next_patch()) if newest else FIRST_VERSION


def _with_version(manifests: list[Manifest], version: str) -> list[Manifest]:
    return [manifest.model_copy(update={"version": version}) for manifest in manifests]


def _unchanged_releases(
    known: list[Release], manifests: list[Manifest], version: str | None, any_base: bool
) -> list[Release]:
    """The releases of that version in the order of `manifests`, or none if anything has changed.

    With `any_base`, a new base image is no change, since a version that its author numbered cannot be built twice.
    """

    def content(one: Manifest) -> object:
        return one.source_hash, one.plugin, one.plugin_description, None if any_base else one.base_digest

    released = {one.manifest.name: one for one in known if one.manifest.version == version and not one.revoked}
    before = {name: content(one.manifest) for name, one in released.items()}
    if before != {one.name: content(one) for one in manifests}:
        return []
    return [released[one.name] for one in manifests]
