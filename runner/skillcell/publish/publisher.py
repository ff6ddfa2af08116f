"""Publishes a skill. Nothing is callable until the last step, so a failure leaves nothing half-published."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

from pydantic_core import to_json
from semantic_version import Version

from skillcell.catalog.entries import Release
from skillcell.client.connection import Connection
from skillcell.contract import Envelope, SkillcellError
from skillcell.contract.admin import Base, ImageRef, TrialRequest
from skillcell.contract.errors import did_you_mean
from skillcell.contract.manifest import Example, Manifest
from skillcell.contract.releases import Review, Terms
from skillcell.publish import trials
from skillcell.publish.access import RegistryAccess, SigningCommand
from skillcell.publish.code import package_of
from skillcell.publish.folder import invalid
from skillcell.publish.image import Assembly
from skillcell.publish.plugins import Parcel
from skillcell.publish.source import Source
from skillcell.publish.stated import FIRST_VERSION
from skillcell.registry import images, oci
from skillcell.signing import cosign, keys

# A slow skill is not drift, and must not hold up its publisher.
_TRIAL_TIMEOUT_S = 5
_SHOWN = 3

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Published:
    ref: ImageRef
    changed: bool
    warnings: list[str]
    # False while it waits for a signature and `skillcell release`.
    released: bool = True
    # How it differs from the release before.
    review: Review | None = None


def _quiet(_: str) -> None:
    pass


class Publisher:
    def __init__(
        self,
        connection: Connection,
        access: RegistryAccess,
        key: str | SigningCommand | None,
        tenant: str | None,
        release: bool = True,
        terms: Terms | None = None,
    ) -> None:
        """`key` is a private key in PEM, or a command. Without `release`, it signs only candidates."""
        if isinstance(key, str):
            keys.private_key(key)
        self._connection, self.access, self._key, self._release = connection, access, key, release
        self._terms = terms or Terms()
        policy = connection.request("GET", "/v1/admin/policy", tenant=tenant)
        self.tenant: str = policy["tenant"]
        self.domains: list[str] = list(policy["domains"])
        listed = connection.request("GET", "/v1/admin/keys", tenant=self.tenant)["keys"]
        self._trusted = {key["id"] for key in listed if not key["revoked"]}

    def publish(self, source: Source, progress: Progress = _quiet) -> Published:
        return self.publish_together(Parcel([source]), progress)[0]

    def publish_together(self, parcel: Parcel, progress: Progress = _quiet) -> list[Published]:
        sources, known = parcel.sources, self.releases(parcel.name)
        newest = max((one.manifest.version for one in known), key=Version, default=None)
        stated = (
            {"plugin": parcel.plugin.name, "plugin_description": parcel.plugin.description} if parcel.plugin else {}
        )
        manifests = [self.manifest(source).model_copy(update=stated) for source in sources]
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
            Published(ref, True, warnings + (self._overlaps(manifest) if self._release else []), self._release, review)
            for ref, manifest, (_, _, warnings) in zip(refs, manifests, built, strict=True)
        ]

    def _review(self, manifests: list[Manifest], judge: bool) -> Review:
        """Refuses early what the dispatcher would refuse at the end."""
        review = Review.model_validate(self._connection.request("POST", "/v1/admin/releases/check", manifests))
        if judge:
            review.require_compatible(self._terms.assume_compatible)
        review.require_accepted(self._terms.accept_permissions)
        return review

    def _build(
        self, source: Source, manifest: Manifest, known: list[Release], progress: Progress
    ) -> tuple[Assembly, Manifest, list[str]]:
        own = [one for one in known if one.manifest.name == manifest.name]
        assembly, manifest = self.assemble(source, manifest, own, progress)
        warnings = source.warnings + self._unprovided(source, manifest)
        if source.kind == "function":
            manifest, report = self._try(source, manifest, assembly, progress, timeout_s=_TRIAL_TIMEOUT_S)
            warnings += _gate(manifest, report, warnings)
        return assembly, manifest, warnings

    def _overlaps(self, manifest: Manifest) -> list[str]:
        """Asked after the release, so that skills published together see each other. It cannot fail the publish."""
        try:
            return list(self._connection.request("POST", "/v1/admin/search/overlaps", manifest)["warnings"])
        except SkillcellError as error:
            return [f"It was not compared with the other skills: {error.error.message}"]

    def test(self, source: Source, drawn: int, progress: Progress = _quiet) -> trials.Report:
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
        return found.manifest.unit, found.stage, listed["current"].get(ref.name)

    def start_canary(self, name: str, version: str, percent: float) -> None:
        path = f"/v1/admin/releases/{name}/{version}/canary"
        self._connection.request("POST", path, {"percent": percent}, tenant=self.tenant)

    def _base(self, name: str) -> Base:
        bases = self.access.site.bases
        if name not in bases:
            hint = did_you_mean(name, bases) or "An operator makes one with `skillcell base create`."
            raise invalid(f"There is no base image named {name}.", hint)
        return bases[name]

    def manifest(self, source: Source) -> Manifest:
        base = self._base(source.settings.base)
        packages = oci.digest_of(to_json([base.python, base.platform, source.requirements]))
        built_on = {"base_digest": base.digest, "packages_hash": packages if source.requirements else None}
        return source.manifest(self.tenant).model_copy(update=built_on)

    def assemble(
        self, source: Source, manifest: Manifest, known: list[Release], progress: Progress = _quiet
    ) -> tuple[Assembly, Manifest]:
        assembly = Assembly(self.access.registry, self.tenant, manifest.name, self._base(manifest.base))
        if source.requirements:
            trusted = (one for one in known if one.signer in self._trusted and not one.revoked)
            if same := next((one for one in trusted if one.manifest.packages_hash == manifest.packages_hash), None):
                assembly.add_packages_of(same.digest)
                pins, modules = same.manifest.packages, same.manifest.modules
            else:
                pins, modules = assembly.add_packages(source.requirements, progress)
            manifest = manifest.model_copy(update={"packages": pins, "modules": modules})
        assembly.add_skill(source)
        return assembly, manifest

    def _unprovided(self, source: Source, manifest: Manifest) -> list[str]:
        base, found = self._base(manifest.base), []
        provided = {*sys.stdlib_module_names, *base.modules, *manifest.modules, "skillcell", "__main__"}
        missing = {package_of(name): file for name, file in source.python.imports.items()}
        if listed := [f"{name} (in {file})" for name, file in sorted(missing.items()) if name not in provided]:
            found.append(f"Nothing provides these imports: {', '.join(listed)}. List their packages as requirements.")
        programs = {words[0]: script for script, words in source.scripts.items() if words and words != ("-m",)}
        for program, script in programs.items():
            if program not in base.programs:
                found.append(f"{script} needs {program}, which base {base.name} lacks. See `skillcell base create`.")
        return found

    def sign(self, ref: ImageRef) -> ImageRef:
        if self._key is None:
            message = "There is no signing key, and a function's trial runs only a signed candidate."
            raise invalid(message, "Give --key or --sign-with.")
        if isinstance(self._key, SigningCommand):
            self._key.run(self.access.reference(ref))
        else:
            signature = cosign.sign(self._key, self.access.name(ref.repository), ref.digest)
            images.push_signature(self.access.registry, ref.repository, ref.digest, signature)
        return ref

    def resign(self, release: Release) -> str:
        """Adds a signature to a release that is trusted now. Returns the key that it rests on afterwards."""
        if release.signer not in self._trusted:
            message = f"The key that signed {release.manifest.label} is revoked, so its image proves nothing."
            raise SkillcellError("untrusted_image", message, "Publish it again from its folder.", rule="signature")
        self._connection.request("POST", "/v1/admin/releases", self.sign(release.ref))
        return next(one.signer for one in self.releases(release.manifest.name) if one.digest == release.digest)

    def _try(
        self,
        source: Source,
        manifest: Manifest,
        assembly: Assembly,
        progress: Progress,
        timeout_s: float | None = None,
        drawn: int = 0,
    ) -> tuple[Manifest, trials.Report]:
        """Returns the manifest with the schemas that only a cell could tell, and how the skill did."""

        def candidate() -> ImageRef:
            seconds = min(manifest.limits.timeout_s, timeout_s or manifest.limits.timeout_s)
            changes = {"candidate": True, "limits": manifest.limits.model_copy(update={"timeout_s": seconds})}
            return self.sign(assembly.push(manifest.model_copy(update=changes)))

        if source.typed:
            progress("reading its pydantic models in a cell")
            described = self._call(candidate(), None)
            if described.error:
                raise SkillcellError.of(described.error)
            stated, derived = {"parameters": source.parameters, "returns": manifest.returns}, described.data["data"]
            found = {name: derived[name] for name, schema in stated.items() if schema is None and name in derived}
            manifest = manifest.model_copy(update=found | {"typed": "parameters" in found})
        progress("trying it in a cell")
        image = candidate()
        modules = {*manifest.modules, *self._base(manifest.base).modules}
        return manifest, trials.run(manifest, lambda case: self._call(image, case), modules, drawn)

    def _call(self, image: ImageRef, case: Example | None) -> Envelope:
        request = TrialRequest(image=image, case=case)
        envelope = Envelope.model_validate(self._connection.request("POST", "/v1/admin/candidates", request))
        if not envelope.final:
            raise SkillcellError("unavailable", "No worker took the candidate.", "Check `skillcell status`.")
        if envelope.error and envelope.data is None:
            raise SkillcellError.of(envelope.error)
        return envelope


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


def _gate(manifest: Manifest, report: trials.Report, warnings: list[str]) -> list[str]:
    """Drift stops a release. Other failures are returned as warnings."""
    if drift := next((finding for finding in report.findings if finding.verdict == "drift"), None):
        unprovided = [warning for warning in warnings if warning.startswith("Nothing provides")]
        hint = " ".join([*unprovided, "Make the code and its schemas agree. `skillcell test` runs this check alone."])
        raise invalid(f"{manifest.name} is not published: it failed its trial. {drift}", hint)
    failures = {finding.detail: str(finding) for finding in report.findings if finding.verdict == "warning"}
    return list(failures.values())[:_SHOWN] + report.advice
