"""Fetches and pushes images and their cosign signatures."""

import base64
import binascii
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import ValidationError

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.crypto import cosign
from skillcell.core.registry import oci
from skillcell.core.registry.client import Registry


@dataclass(frozen=True)
class ImageDocuments:
    """What a registry holds for one digest. None of it is trusted yet."""

    manifest: bytes
    config: bytes
    signatures: tuple[cosign.Signature, ...] = ()


def fetch_image(registry: Registry, repository: str, digest: str) -> ImageDocuments:
    manifest = registry.manifest(repository, digest)
    config = registry.blob(repository, parse(manifest).config.digest, limits.IMAGE_CONFIG_BYTES) if manifest else None
    if not manifest or not config:
        raise SkillcellError("untrusted_image", f"The private registry has no {repository}@{digest}.", "Publish it.")
    return ImageDocuments(manifest, config)


def fetch_signed_image(registry: Registry, repository: str, digest: str) -> ImageDocuments:
    registry = registry.within(limits.REGISTRY_READ_S)
    image = fetch_image(registry, repository, digest)
    signatures = (*_simple_signatures(registry, repository, digest), *_bundled_signatures(registry, repository, digest))
    return ImageDocuments(image.manifest, image.config, signatures)


def _simple_signatures(registry: Registry, repository: str, digest: str) -> Iterator[cosign.Signature]:
    """Signatures in cosign's older format: the layers of a manifest that is tagged after the image's digest."""
    # The newest come last, so those are the ones to read if there are too many.
    for layer in _signature_layers(registry, repository, digest)[-limits.SIGNATURES :]:
        if layer.mediaType == cosign.PAYLOAD_TYPE and layer.size <= limits.SIGNATURE_BYTES:
            try:
                value = base64.b64decode((layer.annotations or {}).get(cosign.ANNOTATION, "").encode())
            except binascii.Error:
                continue
            if payload := registry.blob(repository, layer.digest, limits.SIGNATURE_BYTES):
                yield cosign.Signature(payload, value)


def _bundled_signatures(registry: Registry, repository: str, digest: str) -> Iterator[cosign.Signature]:
    """Signatures in cosign's newer format: Sigstore bundles, in manifests that refer to the image."""
    # cosign mislabels `artifactType` in the index, so only a referrer's own layer tells what it is.
    for entry in _referrers(registry, repository, digest)[-limits.SIGNATURES :]:
        manifest = registry.manifest(repository, entry.digest)
        layers = parse(manifest).layers if manifest else []
        if layers and layers[0].mediaType == cosign.BUNDLE_TYPE and layers[0].size <= limits.SIGNATURE_BYTES:
            bundle = registry.blob(repository, layers[0].digest, limits.SIGNATURE_BYTES)
            if bundle and (signature := cosign.unbundle(bundle)):
                yield signature


def _referrers(registry: Registry, repository: str, digest: str) -> list[oci.Descriptor]:
    try:
        index = oci.Index.model_validate_json(registry.referrers(repository, digest) or b"{}")
    except ValidationError as error:
        raise SkillcellError("untrusted_image", "The registry's answer is not a list of referrers.") from error
    return [
        one for one in index.manifests or () if one.mediaType == oci.MANIFEST and one.size <= limits.SIGNATURE_BYTES
    ]


def parse(manifest: bytes) -> oci.Image:
    try:
        return oci.Image.model_validate_json(manifest)
    except ValidationError as error:
        raise SkillcellError("untrusted_image", "The registry's answer is not an image manifest.") from error


def _signature_layers(registry: Registry, repository: str, digest: str) -> list[oci.Descriptor]:
    manifest = registry.manifest(repository, cosign.tag(digest))
    return parse(manifest).layers if manifest else []


def put(registry: Registry, repository: str, media_type: str, data: bytes) -> oci.Descriptor:
    descriptor = oci.Descriptor(mediaType=media_type, digest=oci.digest_of(data), size=len(data))
    registry.put_blob(repository, descriptor.digest, data)
    return descriptor


def push_image(
    registry: Registry, repository: str, config: oci.Config, layers: list[oci.Descriptor], tag: str | None = None
) -> str:
    """Pushes the config and manifest of an image whose layers are there already. Returns its digest."""
    descriptor = put(registry, repository, oci.CONFIG, config.model_dump_json().encode())
    manifest = oci.Image(config=descriptor, layers=layers).encode()
    registry.put_manifest(repository, tag or oci.digest_of(manifest), manifest)
    return oci.digest_of(manifest)


def push_signature(registry: Registry, repository: str, digest: str, signature: cosign.Signature) -> None:
    """Adds a signature to those that the image has."""
    layer = put(registry, repository, cosign.PAYLOAD_TYPE, signature.payload)
    layer.annotations = {cosign.ANNOTATION: base64.b64encode(signature.value).decode()}
    layers = [*_signature_layers(registry, repository, digest), layer]
    config = oci.Config(architecture="", os="", config={}, rootfs=oci.RootFs(diff_ids=[one.digest for one in layers]))
    push_image(registry, repository, config, layers, cosign.tag(digest))
