"""Publishes a skill. Nothing is callable until the last step, so a failure leaves nothing half-published."""

from dataclasses import dataclass

from semantic_version import Version

from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.contract.admin import ImageRef
from skillcell.contract.manifest import Manifest
from skillcell.contract.releases import Review, Terms
from skillcell.core.catalog.entries import Release
from skillcell.publish import trials
from skillcell.publish.access import RegistryAccess, SigningCommand
from skillcell.publish.builder import Builder, Progress, quiet
from skillcell.publish.plugins import Parcel
from skillcell.publish.source import Source
from skillcell.publish.stated import FIRST_VERSION


@dataclass(frozen=True)
class Published:
    ref: ImageRef
    changed: bool
    warnings: list[str]
    # False while it waits for a signature and `skillcell release`.
    released: bool = True
    # How it differs from the release before.
    review: Review | None = None
    # With it, all that is released at once.
    together: tuple[ImageRef, ...] = ()


class Publisher(Builder):
    def __init__(
        self,
        connection: Connection,
        access: RegistryAccess,
        key: str | SigningCommand | None,
        tenant: str | None,
        release: bool = True,
        terms: Terms | None = None,
    ) -> None:
        """Without `release`, it signs only candidates."""
        super().__init__(connection, access, key, tenant)
        self._release, self._terms = release, terms or Terms()

    def publish(self, source: Source, progress: Progress = quiet) -> Published:
        return self.publish_together(Parcel([source]), progress)[0]

    def publish_together(self, parcel: Parcel, progress: Progress = quiet) -> list[Published]:
        sources, known = parcel.sources, self.releases(parcel.name)
        newest = max((one.manifest.version for one in known), key=Version, default=None)
        stated = (
            {"plugin": parcel.plugin.name, "plugin_description": parcel.plugin.description} if parcel.plugin else {}
        )
        members = {"plugin_skills": tuple(source.settings.name for source in sources)} if parcel.plugin else {}
        manifests = [self.manifest(source).model_copy(update=stated | members) for source in sources]
        same = _same(known, manifests, parcel.version or newest, any_base=bool(parcel.version))
        # What a revoked key signed proves nothing, so it is built and signed again.
        if same and all(one.signer in self._trusted for one in same):
            return [Published(one.ref, False, source.warnings) for one, source in zip(same, sources, strict=True)]
        again = bool(same and parcel.version)
        manifests = _numbered(
            manifests, parcel.version or (str(Version(newest).next_patch()) if newest else FIRST_VERSION)
        )
        # A pydantic model's schema is not known until a cell has read it.
        typed = any(source.typed for source in sources)
        review = None if again else self._review(manifests, judge=bool(parcel.version) and not typed)
        built = [self._build(*pair, known, progress) for pair in zip(sources, manifests, strict=True)]
        manifests = [manifest for _, manifest, _ in built]
        if review and typed:
            review = self._review(manifests, judge=bool(parcel.version))
        if review and not parcel.version:
            manifests = _numbered(manifests, review.number)
        refs = [assembly.push(manifest) for (assembly, _, _), manifest in zip(built, manifests, strict=True)]
        if self._release:
            progress("signing and releasing")
            release(self._connection, [self.sign(ref) for ref in refs], self._terms, plugin=bool(parcel.plugin))
        return [
            Published(
                ref,
                True,
                warnings + (self._overlaps(manifest) if self._release else []),
                self._release,
                review,
                tuple(refs),
            )
            for ref, manifest, (_, _, warnings) in zip(refs, manifests, built, strict=True)
        ]

    def _review(self, manifests: list[Manifest], judge: bool) -> Review:
        """Refuses early what the dispatcher would refuse at the end."""
        review = Review.model_validate(self._connection.request("POST", "/v1/admin/releases/check", manifests))
        if judge:
            review.require_compatible(self._terms.assume_compatible)
        review.require_accepted(self._terms.accept_permissions)
        return review

    def _overlaps(self, manifest: Manifest) -> list[str]:
        """Asked after the release, so that skills published together see each other. It cannot fail the publish."""
        try:
            return list(self._connection.request("POST", "/v1/admin/search/overlaps", manifest)["warnings"])
        except SkillcellError as error:
            return [f"It was not compared with the other skills: {error.error.message}"]

    def test(self, source: Source, drawn: int, progress: Progress = quiet) -> trials.Report:
        """Tries a skill in a cell, and releases nothing."""
        assembly, manifest = self.assemble(source, self.manifest(source), self.releases(source.settings.name), progress)
        report = self._try(source, manifest, assembly, progress, drawn=drawn)[1]
        return trials.Report(report.findings, source.warnings + self._unprovided(source, manifest) + report.advice)

    def releases(self, name: str | None) -> list[Release]:
        listed = self._connection.request("GET", "/v1/admin/releases", tenant=self.tenant, name=name)
        return [Release.model_validate(one) for one in listed["releases"] if not one["origin"]]

    def standing(self, ref: ImageRef) -> tuple[str, str, str | None]:
        """The name that a release goes by, its stage, and the skill's current version."""
        listed = self._connection.request("GET", "/v1/admin/releases", tenant=self.tenant, name=ref.name)
        found = next(Release.model_validate(one) for one in listed["releases"] if one["digest"] == ref.digest)
        return found.manifest.group, found.stage, listed["current"].get(ref.name)

    def start_canary(self, name: str, version: str, percent: float) -> None:
        path = f"/v1/admin/releases/{name}/{version}/canary"
        self._connection.request("POST", path, {"percent": percent}, tenant=self.tenant)

    def resign(self, release: Release) -> str:
        """Adds a signature to a release that is trusted now. Returns the key that it rests on afterwards."""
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


def _numbered(manifests: list[Manifest], version: str) -> list[Manifest]:
    return [manifest.model_copy(update={"version": version}) for manifest in manifests]


def _same(known: list[Release], manifests: list[Manifest], version: str | None, any_base: bool) -> list[Release]:
    """The releases of that version in the order of `manifests`, if nothing has changed."""

    def content(one: Manifest) -> object:
        return one.source_hash, one.plugin, one.plugin_description, any_base or one.base_digest

    there = {one.manifest.name: one for one in known if one.manifest.version == version and not one.revoked}
    alike = {name: content(one.manifest) for name, one in there.items()} == {
        one.name: content(one) for one in manifests
    }
    return [there[one.name] for one in manifests] if alike else []
