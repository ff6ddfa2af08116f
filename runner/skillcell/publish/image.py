"""Assembles a skill's image in the registry: base, locked packages, skill folder."""

import codecs
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.admin import Base, ImageRef, repository
from skillcell.contract.manifest import MANIFEST_LABEL, SKILL_DIR, Manifest
from skillcell.core.registry import images, oci
from skillcell.core.registry.client import Registry
from skillcell.publish import layers, packages, scripts
from skillcell.publish.folder import invalid
from skillcell.publish.layers import Layer
from skillcell.publish.source import Source


def unverified_manifest(registry: Registry, repository: str, digest: str) -> Manifest:
    """The manifest in an image, with no check of its signature. The dispatcher checks that before it releases it."""
    try:
        config = oci.Config.model_validate_json(images.fetch_image(registry, repository, digest).config)
        return Manifest.model_validate_json((config.config or {})["Labels"][MANIFEST_LABEL])
    except (ValueError, KeyError, TypeError) as error:
        raise SkillcellError("untrusted_image", "That image is not a skill.", "Use `skillcell publish`.") from error


class Assembly:
    """A skill's image under construction. Each `add_` method pushes a layer, and `push` makes an image of them."""

    def __init__(self, registry: Registry, tenant: str, name: str, base: Base) -> None:
        self._registry = registry
        self._base = base
        self._repository = repository(tenant, name)
        self._config, self._layers = self._read(base.repository, base.digest)
        for layer in self._layers:
            layer.descriptor.mediaType = oci.LAYER
            registry.mount_blob(self._repository, layer.descriptor.digest, base.repository)

    def _read(self, repository: str, digest: str) -> tuple[oci.Config, list[Layer]]:
        image = images.fetch_image(self._registry, repository, digest)
        config = oci.Config.model_validate_json(image.config)
        pairs = zip(images.parse(image.manifest).layers, config.rootfs.diff_ids, strict=True)
        return config, [Layer(descriptor=descriptor, diff_id=diff_id) for descriptor, diff_id in pairs]

    def _add(self, layer: Layer) -> None:
        if layer.path:
            self._registry.put_blob(self._repository, layer.descriptor.digest, layer.path)
        self._layers.append(layer)

    def add_packages(
        self, requirements: list[str], progress: Callable[[str], None]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Returns what the requirements were locked to, and the modules that those provide."""
        progress("locking the requirements")
        locked = packages.lock(requirements, self._base)
        layer = packages.layer(locked, self._base, progress)
        progress(f"pushing {layer.descriptor.size / limits.MB:.1f} MB of packages")
        self._add(layer)
        return tuple(packages.pins(locked)), layer.modules

    def add_packages_of(self, digest: str) -> None:
        """Reuse an earlier release's packages exactly, whatever newer versions the index now has."""
        _, earlier = self._read(self._repository, digest)
        # An image's last layer is the skill, and the one before it is the packages.
        self._add(earlier[-2])

    def add_skill(self, source: Source) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, "skill")
            for name, file in source.files.items():
                copy = root / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.source, copy)
                command = source.scripts.get(name)
                if command is not None and not scripts.is_python(command) and command != scripts.BINARY:
                    _convert_windows_text(copy)
                # An archive or a checkout on Windows loses the bit that lets one script start another.
                copy.chmod(0o755 if file.executable or command is not None else 0o644)
            if source.traits.runs_code:
                # The supervisor compiles run.py itself.
                layers.compile_bytecode(root, SKILL_DIR, self._base.python, skip="run.py")
            self._add(layers.pack(root, SKILL_DIR, Path(scratch, "layer.tar.gz")))

    def push(self, manifest: Manifest) -> ImageRef:
        label = manifest.model_dump_json()
        if len(label.encode()) > limits.MANIFEST_BYTES:
            size = f"{limits.MANIFEST_BYTES // limits.KB} KB"
            raise invalid(f"The settings and schemas of {manifest.name} are larger than {size}.", "Shorten them.")
        config = oci.Config(
            architecture=self._config.architecture,
            os=self._config.os,
            config={"Labels": {MANIFEST_LABEL: label}},
            rootfs=oci.RootFs(diff_ids=[layer.diff_id for layer in self._layers]),
        )
        digest = images.push_image(self._registry, self._repository, config, [one.descriptor for one in self._layers])
        return ImageRef(tenant=manifest.tenant, name=manifest.name, version=manifest.version, digest=digest)


def _convert_windows_text(script: Path) -> None:
    """Remove a BOM and carriage returns, which a shell would read as parts of commands."""
    text = script.read_bytes().removeprefix(codecs.BOM_UTF8)
    # A script with a binary payload, such as a self-extracting archive, would be corrupted.
    if b"\0" not in text:
        text = text.replace(b"\r\n", b"\n")
    script.write_bytes(text)
