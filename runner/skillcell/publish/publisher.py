"""Publishes a skill. Nothing is callable until the last step, so a failure leaves nothing half-published."""

from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from pydantic_core import to_json

from skillcell.catalog.entries import Release
from skillcell.client.connection import Connection
from skillcell.contract import Envelope, SkillcellError
from skillcell.contract.admin import Base, ImageRef, Site
from skillcell.contract.errors import did_you_mean
from skillcell.contract.manifest import Manifest
from skillcell.publish.folder import content_hash, invalid
from skillcell.publish.image import Assembly
from skillcell.publish.source import Source
from skillcell.registry import images, oci
from skillcell.registry.client import Registry
from skillcell.registry.tokens import TokenSource
from skillcell.signing import cosign, keys


@dataclass(frozen=True)
class Published:
    ref: ImageRef
    changed: bool
    warnings: list[str]


class RegistryAccess:
    """The private registry, as an admin reaches it."""

    def __init__(self, connection: Connection, url: str | None = None) -> None:
        self.site = Site.model_validate(connection.request("GET", "/v1/admin/site"))
        self.tokens = TokenSource(f"{connection.url}/v1/registry/token", "admin", connection.token)
        self.registry = Registry(url or self.site.registry_url, self.tokens)
        # The name that engines and cosign know it by.
        self.host = urlsplit(self.site.registry_url).netloc


class Publisher:
    def __init__(
        self,
        connection: Connection,
        access: RegistryAccess,
        private_key: str,
        tenant: str | None,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        keys.private_key(private_key)
        self._connection, self._access, self._key, self._progress = connection, access, private_key, progress
        self.tenant: str = connection.request("GET", "/v1/admin/policy", tenant=tenant)["tenant"]
        listed = connection.request("GET", "/v1/admin/keys", tenant=self.tenant)["keys"]
        self._trusted = {key["id"] for key in listed if not key["revoked"]}

    def publish(self, source: Source) -> Published:
        listed = self._connection.request("GET", "/v1/admin/releases", tenant=self.tenant, name=source.settings.name)
        known = [Release.model_validate(one) for one in listed["releases"]]
        # What a revoked key signed proves nothing, so it is built and signed again.
        earlier = [release for release in known if release.signer in self._trusted and not release.revoked]
        manifest = self.manifest(source)
        for release in earlier:
            if release.manifest.source_hash == manifest.source_hash:
                return Published(release.ref, False, source.warnings)
        if not any(one.manifest.source_hash == manifest.source_hash and not one.revoked for one in known):
            self._connection.request("POST", "/v1/admin/releases/check", manifest)

        assembly, manifest = self.assemble(source, manifest, earlier)
        if source.typed:
            manifest = self._with_derived_schemas(source, manifest, assembly)
        self._progress("signing and releasing")
        ref = self.sign(assembly.push(manifest))
        self._connection.request("POST", "/v1/admin/releases", ref)
        return Published(ref, True, source.warnings)

    def _base(self, name: str) -> Base:
        bases = self._access.site.bases
        if name not in bases:
            hint = did_you_mean(name, bases) or "An operator approves one with `skillcell base add`."
            raise invalid(f"There is no base image named {name}.", hint)
        return bases[name]

    def manifest(self, source: Source) -> Manifest:
        base = self._base(source.settings.base)
        packages = [base.python, base.platform, source.requirements]
        return Manifest(
            **dict(source.settings),
            tenant=self.tenant,
            parameters={"type": "object"} if source.parameters is None else source.parameters,
            imports=tuple(source.imports),
            source_hash=oci.digest_of(to_json([content_hash(source.files), source.settings, source.requirements])),
            packages_hash=oci.digest_of(to_json(packages)) if source.requirements else None,
        )

    def assemble(self, source: Source, manifest: Manifest, earlier: list[Release]) -> tuple[Assembly, Manifest]:
        assembly = Assembly(self._access.registry, self.tenant, manifest.name, self._base(manifest.base))
        if source.requirements:
            same = next((one for one in earlier if one.manifest.packages_hash == manifest.packages_hash), None)
            if same:
                assembly.add_packages_of(same.digest)
                pins = same.manifest.packages
            else:
                pins = tuple(assembly.add_packages(source.requirements, self._progress))
            manifest = manifest.model_copy(update={"packages": pins})
        assembly.add_skill(source)
        return assembly, manifest

    def sign(self, ref: ImageRef) -> ImageRef:
        signature = cosign.sign(self._key, f"{self._access.host}/{ref.repository}", ref.digest)
        images.push_signature(self._access.registry, ref.repository, ref.digest, signature)
        return ref

    def _with_derived_schemas(self, source: Source, manifest: Manifest, assembly: Assembly) -> Manifest:
        self._progress("reading its pydantic models in a cell")
        candidate = self.sign(assembly.push(manifest.model_copy(update={"candidate": True})))
        envelope = Envelope.model_validate(self._connection.request("POST", "/v1/admin/candidates", candidate))
        if envelope.error:
            raise SkillcellError.of(envelope.error)
        if not envelope.final:
            raise SkillcellError("unavailable", "No worker took the candidate.", "Check `skillcell status`.")
        stated = {"parameters": source.parameters, "returns": manifest.returns}
        derived = envelope.data if isinstance(envelope.data, dict) else {}
        found = {name: derived[name] for name, schema in stated.items() if schema is None and name in derived}
        return manifest.model_copy(update=found)
