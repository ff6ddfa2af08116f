"""The parts of the OCI image specification that Skillcell reads and writes."""

import hashlib
from typing import Any

from pydantic import BaseModel, Field

from skillcell.contract.names import Digest

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
INDEX = "application/vnd.oci.image.index.v1+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_INDEX = "application/vnd.docker.distribution.manifest.list.v2+json"


def digest_of(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Descriptor(BaseModel):
    """A pointer to a blob or a manifest, by its digest."""

    mediaType: str
    digest: Digest
    size: int = Field(ge=0)
    annotations: dict[str, str] | None = None
    urls: list[str] | None = None


class Image(BaseModel):
    """An image manifest, which points to the image's config and layers."""

    schemaVersion: int = 2
    mediaType: str = MANIFEST
    config: Descriptor
    layers: list[Descriptor]

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode()


class Index(BaseModel):
    """A list of manifests, such as those that refer to an image."""

    manifests: list[Descriptor] | None = None


class RootFs(BaseModel):
    """The digests of an image's layers when they are uncompressed."""

    type: str = "layers"
    diff_ids: list[Digest]


class Config(BaseModel):
    """An image's configuration: its platform, its layers, and in `config` its labels and how to run it."""

    architecture: str
    os: str
    config: dict[str, Any] | None = None
    rootfs: RootFs
