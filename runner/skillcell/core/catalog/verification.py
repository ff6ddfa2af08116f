"""Decides whether an image may run. It does no I/O, and every check raises."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import ValidationError
from pydantic_core import from_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.admin import ImageRef, repository
from skillcell.contract.manifest import MANIFEST_LABEL, Manifest
from skillcell.contract.strict import read_stored
from skillcell.core import documents
from skillcell.core.catalog.entries import PublisherKey, Release
from skillcell.core.crypto import cosign
from skillcell.core.registry import images, oci

ARCHITECTURES = ("amd64", "arm64")


@dataclass(frozen=True)
class VerifiedRelease:
    """An image that has passed every check. Only `verify` makes one, and a cell accepts nothing else."""

    ref: ImageRef
    manifest: Manifest
    signer: str
    architecture: str
    layers: tuple[str, ...]
    # The tenant whose image it is, if it was installed from there.
    origin: str | None = None

    @property
    def repository(self) -> str:
        return repository(self.origin or self.ref.tenant, self.ref.name)


def _untrusted(
    label: str, reason: str, rule: str, hint: str = "Publish it with `skillcell publish`."
) -> SkillcellError:
    return SkillcellError("untrusted_image", f"The image of {label} is refused: {reason}.", hint, rule=rule)


def check_not_revoked(release: Release) -> None:
    if release.revoked:
        raise _untrusted(release.manifest.label, "the release was revoked", "revoked-release", "Call another version.")


def check_not_stopped(release: Release) -> None:
    check_not_revoked(release)
    if release.stage == "disabled":
        message = f"{release.manifest.label} is disabled (rule stage). {release.reason}".strip()
        raise SkillcellError("forbidden", message, "Call another version, or ask an admin.", rule="stage")


def trusts_signer(release: Release, keys: Mapping[str, PublisherKey]) -> bool:
    """Whether the key that the catalog names as the signer is still trusted. It does not check the signature."""
    key = keys.get(release.signer)
    if key is None:
        return False
    # An installed release has the installer's domain, to which the scope of the publisher's key does not apply.
    return release.origin is not None or key.domains is None or release.manifest.domain in key.domains


def check_signer(release: Release, keys: Mapping[str, PublisherKey]) -> None:
    if not trusts_signer(release, keys):
        hint = "Publish it again with a trusted key."
        raise _untrusted(release.manifest.label, "its signer is no longer trusted for it", "signature", hint)


def verify(
    ref: ImageRef, fetched: images.ImageDocuments, keys: Mapping[str, PublisherKey], *, released: bool = False
) -> VerifiedRelease:
    """`released` says that the ledger has this digest, so its manifest has passed the input rules of its day."""
    label = f"{ref.name}@{ref.version}"

    # 1. The bytes are the ones that the digest names.
    image = images.parse(fetched.manifest)
    if oci.digest_of(fetched.manifest) != ref.digest or oci.digest_of(fetched.config) != image.config.digest:
        raise _untrusted(label, "its content does not match its digest", "digest")

    # 2. A trusted key signed that digest.
    if not cosign.signer(ref.digest, fetched.signatures, {key.id: key.pem for key in keys.values()}):
        reason = "no trusted key signed it" if fetched.signatures else "it has no signature"
        hint = "Publish it with a key that an admin trusts (`skillcell key trust`)."
        raise _untrusted(label, reason, "signature", hint)

    # 3. It says that it is what was asked for. A signature does not bind the image's name.
    try:
        config = oci.Config.model_validate_json(fetched.config)
        manifest = _read_manifest((config.config or {})["Labels"][MANIFEST_LABEL], released)
    except (ValueError, KeyError, TypeError) as error:
        raise _untrusted(label, "it holds no valid skill manifest", "identity") from error
    if (manifest.tenant, manifest.name, manifest.version) != (ref.tenant, ref.name, ref.version):
        raise _untrusted(label, "it was signed as another skill, version or tenant", "identity")

    # 4. One of its signers may publish in its domain.
    scoped = {key.id: key.pem for key in keys.values() if key.domains is None or manifest.domain in key.domains}
    signer = cosign.signer(ref.digest, fetched.signatures, scoped)
    if signer is None:
        raise _untrusted(label, f"its key is not trusted for domain {manifest.domain}", "key-scope")

    # 5. It does not steer the runtime, or send the engine to another host.
    settings = config.config or {}
    if steering := sorted(set(settings) - {"Labels"}) + sorted(set(settings["Labels"]) - {MANIFEST_LABEL}):
        raise _untrusted(label, f"it sets {', '.join(steering[:10])}, which only the worker may", "image-config")
    # The engine reads keys that our models ignore, such as `Config` beside `config`, so the JSON may have no others.
    exact = _same(fetched.manifest, image.model_dump(exclude_none=True)) and _same(fetched.config, config.model_dump())
    foreign = image.config.urls or any(one.urls or one.mediaType != oci.LAYER for one in image.layers)
    if not exact or foreign or (image.mediaType, image.config.mediaType) != (oci.MANIFEST, oci.CONFIG):
        raise _untrusted(label, "it is not a plain OCI image with its own layers", "image-config")
    if config.os != "linux" or config.architecture not in ARCHITECTURES:
        raise _untrusted(label, f"it is not for Linux on {' or '.join(ARCHITECTURES)}", "image-config")
    if sum(layer.size for layer in image.layers) > limits.IMAGE_BYTES:
        raise _untrusted(label, f"it is larger than {limits.IMAGE_BYTES // limits.MB} MB", "image-config")

    return VerifiedRelease(ref, manifest, signer, config.architecture, tuple(one.digest for one in image.layers))


def _read_manifest(text: str, released: bool) -> Manifest:
    # Validation comes first even for a release, because it also puts values such as hosts in their normal form.
    try:
        return Manifest.model_validate_json(text)
    except ValidationError:
        if not released:
            raise
    return read_stored(Manifest, from_json(text))


def _same(text: bytes, parsed: object) -> bool:
    return bool(documents.parse_json(text.decode(), "The image", "untrusted_image") == parsed)
