"""Adds releases to the ledger. What a release is comes from its signed image, never from the request."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from semantic_version import Version

from skillcell.contract import SkillcellError
from skillcell.contract.admin import Base, ImageRef
from skillcell.contract.manifest import Manifest, Permissions
from skillcell.contract.names import SYSTEM
from skillcell.contract.releases import Review, Terms
from skillcell.core.catalog import verification
from skillcell.core.catalog.entries import Change, PublisherKey, Release, Token
from skillcell.core.catalog.groups import ReleaseGroup, part_of_plugin
from skillcell.core.catalog.state import Catalog
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.catalog.versions import major_of
from skillcell.core.events.types import BaseApproved, ReleaseEventType
from skillcell.core.images.verifier import ReleaseVerifier
from skillcell.core.policy import rules
from skillcell.core.registry import images
from skillcell.core.registry.client import Registry
from skillcell.core.schema import contracts
from skillcell.dispatcher.admin import slow_work, stages
from skillcell.dispatcher.admin.compatibility import review
from skillcell.dispatcher.admin.writer import LedgerWriter, Mutation
from skillcell.dispatcher.work.processes import HelperProcesses


def check_publishable(catalog: Catalog, manifests: Sequence[Manifest], origin: str | None = None) -> None:
    """Raise if these manifests could not be released together. `origin` is the tenant that they are installed from.

    A publisher asks this before it builds anything, and it is checked again when the release is made.
    """
    first = manifests[0]
    shared = {(one.tenant, one.group, one.plugin, one.version, one.domain) for one in manifests}
    if len(shared) > 1 or len({one.name for one in manifests}) < len(manifests):
        message = "The skills of a plugin need one version and one domain, and each a name of its own."
        raise SkillcellError("invalid_skill", message, "Check what their front matter says.")
    group = ReleaseGroup.of(catalog, first.tenant, first.group)
    if group.at(first.version):
        message = f"{group.name}@{first.version} is already published with other content, and a version never changes."
        raise SkillcellError("conflict", message, "Raise `version` and publish again.")
    names = {one.name for one in manifests}
    if first.plugin and (missing := sorted({name for one in manifests for name in one.plugin_skills} - names)):
        message = f"The plugin {first.plugin} is released as one, and this lacks {', '.join(missing)} (rule plugin)."
        raise SkillcellError("conflict", message, "Give the references of all its skills at once.", rule="plugin")
    for name in sorted({*group.skills, *names}):
        if skill := catalog.skill(first.tenant, name):
            _check_owner(skill.newest, first, origin, skill.major, included=name in names)
    if not first.plugin and catalog.plugins.get(first.tenant, {}).get(first.name):
        raise SkillcellError("conflict", f"{first.name} is the name of a plugin.", "Choose another name.")
    for manifest in manifests:
        rules.check_cap(catalog.policy(manifest.tenant), manifest)
    _check_contracts(manifests)


def _check_contracts(manifests: Sequence[Manifest]) -> None:
    slow_work.for_each(contracts.check, [(manifest,) for manifest in manifests])


def _check_owner(newest: Release, new: Manifest, origin: str | None, major: int | None, included: bool) -> None:
    """A name stays with its domain, its publisher and its plugin.

    `newest` and `major` are the newest release and the current major of the skill that has the name now. `included`
    says whether the new release has a skill of that name.
    """
    old = newest.manifest
    if old.domain != new.domain:
        message = f"The name {old.name} belongs to domain {old.domain} (rule domain-ownership)."
        raise SkillcellError("conflict", message, "Publish it there, or under another name.", rule="domain-ownership")
    if newest.origin != origin:
        owner = f"installed from {newest.origin}" if newest.origin else "of this tenant's own"
        raise SkillcellError("conflict", f"The name {old.name} belongs to a skill {owner}.", "One name has one source.")
    if old.plugin and old.plugin != new.plugin:
        raise part_of_plugin(newest)
    is_next_version = Version(new.version) > Version(old.version) and major in (None, major_of(new.version))
    if new.plugin and not old.plugin and not (included and is_next_version):
        hint = f"To take it over, the plugin must hold it, at a version above {old.version} in its current major."
        raise SkillcellError("conflict", f"{old.name} is a skill outside the plugin {new.plugin}.", hint)


def add(catalog: Catalog, new: Sequence[Release], terms: Terms, type: ReleaseEventType) -> Iterator[Mutation]:
    """Add one version of a skill or a plugin. If that version exists already, only its signers can change."""
    manifests = [one.manifest for one in new]
    version = manifests[0].version
    group = ReleaseGroup.of(catalog, manifests[0].tenant, manifests[0].group)
    known = {one.digest: one for one in group.at(version)}
    if all(one.digest in known and known[one.digest].origin == one.origin for one in new):
        for one in new:
            stored = known[one.digest]
            verification.check_not_revoked(stored)
            if stored.signer != one.signer:
                signed = stored.model_copy(update={"signer": one.signer})
                yield Mutation(group.tenant, stages.release_event("release.signed", signed), [_put(signed)])
        return
    check_publishable(catalog, manifests, new[0].origin)
    findings = review(catalog, manifests)
    findings.require_compatible(terms.assume_compatible)
    findings.require_accepted(terms.accept_permissions)
    stage = terms.stage or ("sandbox" if any(one.environment == "sandbox" for one in manifests) else "production")
    promoted = stages.first_promotion(group, version) if stage == "production" else group.promoted
    for one in new:
        release = one.model_copy(update={"stage": stage, "assumed": terms.assume_compatible})
        changes = [_put(release), *stages.make_current(group, [one.manifest.name], promoted)]
        event = replace(
            stages.release_event(type, release),
            stage=stage,
            accepted=findings.widened or None,
            assumed=findings.undecided or None,
        )
        yield Mutation(group.tenant, event, changes)


def _put(release: Release) -> Change:
    return Change("release", release.manifest.tenant, release.manifest.name, release)


class Releaser:
    """Verifies images in the registry, and records them as releases or as approved bases."""

    def __init__(
        self, writer: LedgerWriter, registry: Registry, verifier: ReleaseVerifier, helpers: HelperProcesses
    ) -> None:
        self._writer, self._registry, self._verifier, self._helpers = writer, registry, verifier, helpers
        self._layers_of = lru_cache(64)(self._fetch_layers)

    def preview(self, manifests: Sequence[Manifest]) -> Review:
        """How these would differ from the release before. Raises if they could not be released."""

        def attempt() -> Review:
            check_publishable(self._writer.catalog, manifests)
            return review(self._writer.catalog, manifests)

        return slow_work.settle(attempt, self._helpers)

    def candidate(self, by: Token, ref: ImageRef) -> VerifiedRelease:
        """Verify the image that a publisher wants to try before it releases it. Nothing is recorded."""
        self._writer.catalog.tenant_for(by, ref.tenant)
        verified = self._verifier.verified(ref)
        if not verified.manifest.candidate or verified.manifest.traits.runs_steps:
            raise SkillcellError("invalid_request", "That image is not a candidate.", "Use `skillcell publish`.")
        # A candidate runs with no permissions, so only its limits are checked against the domain's cap.
        bare = verified.manifest.model_copy(update={"permissions": Permissions()})
        rules.check_cap(self._writer.catalog.policy(ref.tenant), bare)
        slow_work.settle(lambda: _check_contracts([verified.manifest]), self._helpers)
        slow_work.settle(lambda: self._check_base(verified), self._helpers)
        return verified

    def _check_base(self, release: VerifiedRelease) -> None:
        """The image must start with exactly the layers of the approved base that its manifest names."""
        base = self._writer.catalog.bases.get(release.manifest.base)
        layers = None
        if base:
            layers = slow_work.result_of(base.digest, partial(self._layers_of, base.repository, base.digest))
        if layers is None or release.layers[: len(layers)] != layers:
            message = (
                f"The image of {release.manifest.label} is not built on the approved base {release.manifest.base}."
            )
            raise SkillcellError("untrusted_image", message, "Publish it again.", rule="image-config")

    def _fetch_layers(self, repository: str, digest: str) -> tuple[str, ...]:
        image = images.parse(images.fetch_image(self._registry, repository, digest).manifest)
        return tuple(layer.digest for layer in image.layers)

    def publish(self, by: Token, refs: Sequence[ImageRef], terms: Terms, plugin: bool = False) -> None:
        """Release one skill, or with `plugin` all the skills of a plugin."""
        for ref in refs:
            self._writer.catalog.tenant_for(by, ref.tenant)
        fetched = [images.fetch_signed_image(self._registry, ref.repository, ref.digest) for ref in refs]

        def verify(keys: Sequence[Mapping[str, PublisherKey]]) -> list[VerifiedRelease]:
            return list(map(verification.verify, refs, fetched, keys))

        def release_of(catalog: Catalog, verified: VerifiedRelease) -> Release:
            ref = verified.ref
            release = Release(manifest=verified.manifest, digest=ref.digest, signer=verified.signer)
            if verified.manifest.candidate:
                raise SkillcellError("invalid_request", "A candidate cannot be released.", "Use `skillcell publish`.")
            if catalog.release(ref.tenant, ref.name, ref.version) is None:
                if verified.manifest.plugin and not plugin:
                    raise part_of_plugin(release)
                self._check_base(verified)
            return release

        def decide(catalog: Catalog) -> Iterator[Mutation]:
            # The images are fetched once, but verified again if the trusted keys have changed since.
            keys = [catalog.trusted_keys(ref.tenant) for ref in refs]
            # The whole of each key counts, because its domains can be narrowed under the same id.
            trusted = tuple(frozenset(by_id.values()) for by_id in keys)
            verified = slow_work.result_of(trusted, lambda: verify(keys))
            return add(catalog, [release_of(catalog, one) for one in verified], terms, "release.published")

        self._writer.commit(by, decide)

    def approve_base(self, by: Token, base: Base) -> None:
        images.fetch_image(self._registry, base.repository, base.digest)
        mutation = Mutation(
            SYSTEM, BaseApproved(base=base.name, digest=base.digest), [Change("base", SYSTEM, base.name, base)]
        )
        self._writer.commit(by, lambda catalog: [] if catalog.bases.get(base.name) == base else [mutation])
