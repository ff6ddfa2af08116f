"""Builds a skill's image, signs it, and tries it in a cell as a candidate."""

import sys
from collections.abc import Callable
from typing import NamedTuple

from pydantic_core import to_json

from skillcell.client.connection import Connection
from skillcell.contract import Envelope, SkillcellError
from skillcell.contract.admin import Base, ImageRef, TrialRequest
from skillcell.contract.errors import did_you_mean
from skillcell.contract.manifest import Example, Manifest
from skillcell.core.catalog.entries import Release
from skillcell.core.crypto import cosign, keys
from skillcell.core.registry import images, oci
from skillcell.publish import scripts, trials
from skillcell.publish.access import RegistryAccess, SigningCommand
from skillcell.publish.code import package_of
from skillcell.publish.folder import invalid
from skillcell.publish.image import Assembly
from skillcell.publish.source import Source

# A trial is cut short after this long. Being slow does not fail it, and must not hold up the publisher.
_TRIAL_TIMEOUT_S = 5
_FAILURES_SHOWN = 3
_MISSING_IMPORTS = "Nothing provides these imports"

Progress = Callable[[str], None]


def quiet(_: str) -> None:
    """Report no progress."""


class Built(NamedTuple):
    """A skill whose layers are in the registry and which has passed its trial. Its manifest is not pushed yet."""

    assembly: Assembly
    manifest: Manifest
    warnings: list[str]


class Builder:
    """Builds, signs and tries the images of one tenant. It releases nothing: `Publisher` adds that."""

    def __init__(
        self, connection: Connection, access: RegistryAccess, key: str | SigningCommand | None, tenant: str | None
    ) -> None:
        """`key` is a private key in PEM, or a command."""
        if isinstance(key, str):
            # Parsed now, so that a bad key is refused before anything is built.
            keys.private_key(key)
        self._connection = connection
        self.access = access
        self._key = key
        policy = connection.request("GET", "/v1/admin/policy", tenant=tenant)
        self.tenant: str = policy["tenant"]
        self.domains: list[str] = list(policy["domains"])
        listed = connection.get_all("/v1/admin/keys", tenant=self.tenant)["keys"]
        self._trusted = {key["id"] for key in listed if not key["revoked"]}

    def _build(self, source: Source, manifest: Manifest, known: list[Release], progress: Progress) -> Built:
        own = [one for one in known if one.manifest.name == manifest.name]
        assembly, manifest = self.assemble(source, manifest, own, progress)
        warnings = source.warnings + self._missing_dependencies(source, manifest)
        if source.traits.runs_function:
            manifest, report = self._run_trial(source, manifest, assembly, progress, timeout_s=_TRIAL_TIMEOUT_S)
            _refuse_drift(manifest, report, warnings)
            failures = {result.detail: str(result) for result in report.results if result.verdict == "warning"}
            warnings += list(failures.values())[:_FAILURES_SHOWN] + report.advice
        return Built(assembly, manifest, warnings)

    def _base(self, name: str) -> Base:
        bases = self.access.site.bases
        if name not in bases:
            hint = did_you_mean(name, bases) or "An operator makes one with `skillcell base create`."
            raise invalid(f"There is no base image named {name}.", hint)
        return bases[name]

    def manifest(self, source: Source) -> Manifest:
        """The skill's manifest in this tenant, with the hashes of the base and packages that it is built on."""
        base = self._base(source.settings.base)
        packages = oci.digest_of(to_json([base.python, base.platform, source.requirements]))
        built_on = {"base_digest": base.digest, "packages_hash": packages if source.requirements else None}
        return source.manifest(self.tenant).model_copy(update=built_on)

    def assemble(
        self, source: Source, manifest: Manifest, known: list[Release], progress: Progress = quiet
    ) -> tuple[Assembly, Manifest]:
        """Push the skill's layers. A `known` release that has the same requirements lends its layer of packages."""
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

    def _missing_dependencies(self, source: Source, manifest: Manifest) -> list[str]:
        """Warnings about the modules and interpreters that the skill uses but its image lacks."""
        base = self._base(manifest.base)
        found = []
        provided = {*sys.stdlib_module_names, *base.modules, *manifest.modules, "skillcell", "__main__"}
        imported = {package_of(name): file for name, file in source.python.imports.items()}
        if missing := [f"{name} (in {file})" for name, file in sorted(imported.items()) if name not in provided]:
            found.append(f"{_MISSING_IMPORTS}: {', '.join(missing)}. List their packages as requirements.")
        programs = {words[0]: script for script, words in source.scripts.items() if not scripts.is_python(words)}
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

    def _run_trial(
        self,
        source: Source,
        manifest: Manifest,
        assembly: Assembly,
        progress: Progress,
        timeout_s: float | None = None,
        drawn: int = 0,
    ) -> tuple[Manifest, trials.TrialReport]:
        """Run the skill in a cell. Return its manifest, now with the schemas of its pydantic models, and the report."""

        def candidate() -> ImageRef:
            seconds = min(manifest.limits.timeout_s, timeout_s or manifest.limits.timeout_s)
            changes = {"candidate": True, "limits": manifest.limits.model_copy(update={"timeout_s": seconds})}
            return self.sign(assembly.push(manifest.model_copy(update=changes)))

        if source.typed:
            progress("reading its pydantic models in a cell")
            described = self._call(candidate(), None)
            if described.error:
                raise SkillcellError.of(described.error)
            written = {"parameters": source.parameters, "returns": manifest.returns}
            derived = described.data["data"]
            found = {name: derived[name] for name, schema in written.items() if schema is None and name in derived}
            manifest = manifest.model_copy(update=found | {"typed": "parameters" in found})
        progress("trying it in a cell")
        image = candidate()
        modules = {*manifest.modules, *self._base(manifest.base).modules}
        return manifest, trials.run(manifest, lambda case: self._call(image, case), modules, drawn)

    def _call(self, image: ImageRef, case: Example | None) -> Envelope:
        """Run one case on a candidate. With no case, the cell describes the skill's models instead."""
        request = TrialRequest(image=image, case=case)
        envelope = Envelope.model_validate(self._connection.request("POST", "/v1/admin/candidates", request))
        if not envelope.final:
            raise SkillcellError("unavailable", "No worker took the candidate.", "Check `skillcell status`.")
        if envelope.error and envelope.data is None:
            raise SkillcellError.of(envelope.error)
        return envelope


def _refuse_drift(manifest: Manifest, report: trials.TrialReport, warnings: list[str]) -> None:
    if drift := next((result for result in report.results if result.verdict == "drift"), None):
        # A missing package is the likeliest cause, so the hint starts with it.
        hints = [warning for warning in warnings if warning.startswith(_MISSING_IMPORTS)]
        hints.append("Make the code and its schemas agree. `skillcell test` runs this check alone.")
        raise invalid(f"{manifest.name} is not published: it failed its trial. {drift}", " ".join(hints))
