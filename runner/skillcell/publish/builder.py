"""Builds a skill's image, signs it, and tries it in a cell as a candidate."""

import sys
from collections.abc import Callable

from pydantic_core import to_json

from skillcell.client.connection import Connection
from skillcell.contract import Envelope, SkillcellError
from skillcell.contract.admin import Base, ImageRef, TrialRequest
from skillcell.contract.errors import did_you_mean
from skillcell.contract.manifest import Example, Manifest
from skillcell.core.catalog.entries import Release
from skillcell.core.crypto import cosign, keys
from skillcell.core.registry import images, oci
from skillcell.publish import trials
from skillcell.publish.access import RegistryAccess, SigningCommand
from skillcell.publish.code import package_of
from skillcell.publish.folder import invalid
from skillcell.publish.image import Assembly
from skillcell.publish.source import Source

# A slow skill is not drift, and must not hold up its publisher.
_TRIAL_TIMEOUT_S = 5
_SHOWN = 3

Progress = Callable[[str], None]


def quiet(_: str) -> None:
    pass


class Builder:
    def __init__(
        self, connection: Connection, access: RegistryAccess, key: str | SigningCommand | None, tenant: str | None
    ) -> None:
        """`key` is a private key in PEM, or a command."""
        if isinstance(key, str):
            keys.private_key(key)
        self._connection, self.access, self._key = connection, access, key
        policy = connection.request("GET", "/v1/admin/policy", tenant=tenant)
        self.tenant: str = policy["tenant"]
        self.domains: list[str] = list(policy["domains"])
        listed = connection.request("GET", "/v1/admin/keys", tenant=self.tenant)["keys"]
        self._trusted = {key["id"] for key in listed if not key["revoked"]}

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
        self, source: Source, manifest: Manifest, known: list[Release], progress: Progress = quiet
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


def _gate(manifest: Manifest, report: trials.Report, warnings: list[str]) -> list[str]:
    """Drift stops a release. Other failures are returned as warnings."""
    if drift := next((finding for finding in report.findings if finding.verdict == "drift"), None):
        unprovided = [warning for warning in warnings if warning.startswith("Nothing provides")]
        hint = " ".join([*unprovided, "Make the code and its schemas agree. `skillcell test` runs this check alone."])
        raise invalid(f"{manifest.name} is not published: it failed its trial. {drift}", hint)
    failures = {finding.detail: str(finding) for finding in report.findings if finding.verdict == "warning"}
    return list(failures.values())[:_SHOWN] + report.advice
