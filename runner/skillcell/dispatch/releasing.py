"""Admins' acts on releases. The dispatcher believes the signed image, never the request."""

from functools import lru_cache

from semantic_version import Version

from skillcell.catalog import releases
from skillcell.catalog.entries import Change, Current, Release, Token
from skillcell.catalog.releases import VerifiedRelease
from skillcell.catalog.state import Catalog
from skillcell.catalog.verifier import Verifier
from skillcell.contract import SkillcellError
from skillcell.contract.admin import Base, ImageRef
from skillcell.contract.errors import quote
from skillcell.contract.manifest import Manifest, Permissions
from skillcell.contract.names import SYSTEM
from skillcell.dispatch.acts import Act, Acts
from skillcell.policy import rules
from skillcell.registry import images
from skillcell.registry.client import Registry
from skillcell.schema import contracts


def check_publishable(catalog: Catalog, manifest: Manifest) -> None:
    """What can be refused before anything is built. It is checked again when the release is made."""
    rules.check_cap(catalog.policy(manifest.tenant), manifest)
    skill = catalog.skill(manifest.tenant, manifest.name)
    if skill and manifest.version in skill.releases:
        message = f"{manifest.label} is already published with other content, and a version never changes."
        raise SkillcellError("conflict", message, "Raise `version` and publish again.")
    if skill and skill.releases and (owner := next(iter(skill.releases.values())).manifest.domain) != manifest.domain:
        message = f"The name {manifest.name} belongs to domain {owner} (rule domain-ownership)."
        raise SkillcellError("conflict", message, "Publish it there, or under another name.", rule="domain-ownership")
    contracts.check(manifest)


def _act(type: str, release: Release, *more: Change) -> Act:
    manifest = release.manifest
    facts: dict[str, object] = {
        "skill": manifest.name,
        "version": manifest.version,
        "digest": release.digest,
        "domain": manifest.domain,
        "signer": release.signer,
        "permissions": manifest.permissions,
    }
    return Act(manifest.tenant, type, [Change("release", manifest.tenant, manifest.name, release), *more], facts)


def _make_current(manifest: Manifest) -> Change:
    return Change("current", manifest.tenant, manifest.name, Current(major=Version(manifest.version).major))


class Releasing:
    def __init__(self, acts: Acts, registry: Registry, verifier: Verifier) -> None:
        self._acts, self._registry, self._verifier = acts, registry, verifier
        self._layers_of = lru_cache(64)(self._fetch_layers)

    def candidate(self, by: Token, ref: ImageRef) -> VerifiedRelease:
        self._acts.catalog.tenant_for(by, ref.tenant)
        verified = self._verifier.verified(ref)
        if not verified.manifest.candidate or verified.manifest.steps:
            raise SkillcellError("invalid_request", "That image is not a candidate.", "Use `skillcell publish`.")
        # It gets no permissions, so only its limits are held to the cap.
        bare = verified.manifest.model_copy(update={"permissions": Permissions()})
        rules.check_cap(self._acts.catalog.policy(ref.tenant), bare)
        contracts.check(verified.manifest)
        self._check_base(verified)
        return verified

    def _check_base(self, release: VerifiedRelease) -> None:
        base = self._acts.catalog.bases.get(release.manifest.base)
        layers = self._layers_of(base.repository, base.digest) if base else None
        if layers is None or release.layers[: len(layers)] != layers:
            message = (
                f"The image of {release.manifest.label} is not built on the approved base {release.manifest.base}."
            )
            raise SkillcellError("untrusted_image", message, "Publish it again.", rule="image-config")

    def _fetch_layers(self, repository: str, digest: str) -> tuple[str, ...]:
        image = images.parse(images.fetch_image(self._registry, repository, digest).manifest)
        return tuple(layer.digest for layer in image.layers)

    def publish(self, by: Token, ref: ImageRef) -> None:
        self._acts.catalog.tenant_for(by, ref.tenant)
        evidence = images.fetch_evidence(self._registry, ref.repository, ref.digest)

        def decide(catalog: Catalog) -> list[Act]:
            verified = releases.verify(ref, evidence, catalog.trusted_keys(ref.tenant))
            manifest = verified.manifest
            if manifest.candidate:
                raise SkillcellError("invalid_request", "A candidate cannot be released.", "Use `skillcell publish`.")
            known = catalog.release(ref.tenant, ref.name, ref.version)
            if known and known.digest == ref.digest:
                releases.check_not_revoked(known)
                signed = known.model_copy(update={"signer": verified.signer})
                return [] if signed == known else [_act("release.signed", signed)]
            check_publishable(catalog, manifest)
            self._check_base(verified)
            skill = catalog.skill(ref.tenant, ref.name)
            first = (skill is None or skill.major is None) and not Version(ref.version).prerelease
            release = Release(manifest=manifest, digest=ref.digest, signer=verified.signer)
            return [_act("release.published", release, *([_make_current(manifest)] if first else []))]

        self._acts.commit(by, decide)

    def revoke(self, by: Token, tenant: str, name: str, version: str) -> None:
        def decide(catalog: Catalog) -> list[Act]:
            release = _find(catalog, tenant, name, version)
            return [] if release.revoked else [_act("release.revoked", release.model_copy(update={"revoked": True}))]

        self._acts.commit(by, decide)

    def promote(self, by: Token, tenant: str, name: str, version: str) -> None:
        def decide(catalog: Catalog) -> list[Act]:
            release = _find(catalog, tenant, name, version)
            releases.check_not_revoked(release)
            if Version(version).prerelease:
                raise SkillcellError("conflict", f"{version} is a pre-release.", "Promote a stable version.")
            return [_act("release.promoted", release, _make_current(release.manifest))]

        self._acts.commit(by, decide)

    def approve_base(self, by: Token, base: Base) -> None:
        images.fetch_image(self._registry, base.repository, base.digest)
        facts: dict[str, object] = {"base": base.name, "digest": base.digest}
        act = Act(SYSTEM, "base.approved", [Change("base", SYSTEM, base.name, base)], facts)
        self._acts.commit(by, lambda catalog: [] if catalog.bases.get(base.name) == base else [act])


def _find(catalog: Catalog, tenant: str, name: str, version: str) -> Release:
    if release := catalog.release(tenant, name, version):
        return release
    label = quote(f"{name}@{version}")
    raise SkillcellError("not_found", f"Tenant {tenant} has no release {label}.", "`skillcell releases` lists them.")
