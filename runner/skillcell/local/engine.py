"""The local Docker engine, and the three images that a stack needs from it."""

import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import docker
import requests
from docker.errors import APIError, BuildError, DockerException, ImageNotFound
from filelock import FileLock
from platformdirs import user_cache_path

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import shorten

_SUITE = "bookworm"
_TRANSFER_S = 600
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class RequiredImage:
    """An image that a stack needs, and how to build a substitute on a machine that cannot pull it."""

    official: str
    # The substitute's name, and the Debian packages that it is built from.
    fallback: str
    packages: tuple[str, ...]

    @property
    def name_to_pull(self) -> str:
        mirror = os.environ.get("SKILLCELL_IMAGE_MIRROR", "").rstrip("/")
        return f"{mirror}/{self.official}" if mirror else self.official

    @property
    def is_mirrored(self) -> bool:
        return self.name_to_pull != self.official


_PYTHON_PACKAGES = ("python3", "python-is-python3", "ca-certificates", "libstdc++6")
_SERVICES = (f"skillcell-services:{_SUITE}", ("redis-server", "docker-registry"))
REQUIRED_IMAGES = {
    "python": RequiredImage(f"python:{_PYTHON}-slim", f"skillcell-python:{_SUITE}", _PYTHON_PACKAGES),
    "redis": RequiredImage("redis:7.2", *_SERVICES),
    "registry": RequiredImage("registry:2", *_SERVICES),
}


@contextmanager
def engine_errors() -> Iterator[None]:
    """Turn the Docker library's exceptions into errors that say what to do."""
    try:
        yield
    except APIError as error:
        message = f"The Docker engine refused a request: {error.explanation}"
        raise SkillcellError("unavailable", message, "Run `skillcell doctor`.") from error
    except requests.ReadTimeout as error:
        hint = "If `docker info` hangs too, restart Docker."
        raise SkillcellError("unavailable", "The Docker engine took a request and did not answer.", hint) from error
    except (DockerException, requests.RequestException) as error:
        if "Permission denied" in str(error):
            raise SkillcellError("unavailable", "This user may not use Docker.", "Join the `docker` group.") from error
        where = os.environ.get("DOCKER_HOST", "its default socket")
        hint = "Start Docker, or install it from https://docs.docker.com/get-docker/. DOCKER_HOST names another socket."
        raise SkillcellError("unavailable", f"Docker does not answer at {where}.", hint) from error


def connect() -> docker.DockerClient:
    with engine_errors():
        engine = docker.from_env(timeout=limits.ENGINE_S)
        # A ping would prove too little, since an engine that has deadlocked still answers one.
        engine.info()
    engine.api.timeout = _TRANSFER_S
    return engine


def find_image(engine: docker.DockerClient, required: RequiredImage) -> str | None:
    """The name under which the engine already has this image, if it has it."""
    # Whoever names a mirror wants its image, and not one that happens to be here.
    names = [required.name_to_pull] if required.is_mirrored else [required.official, required.fallback]
    return next((name for name in names if _has_image(engine, name)), None)


def _has_image(engine: docker.DockerClient, name: str) -> bool:
    try:
        engine.api.inspect_image(name)
    except ImageNotFound:
        return False
    return True


def prepare(engine: docker.DockerClient, progress: Callable[[str], None]) -> dict[str, str]:
    """Return an image for each role: one that is here, else the official one, else one built from Debian's packages."""
    with FileLock(user_cache_path("skillcell", ensure_exists=True) / "images.lock"), engine_errors():
        to_build = {}
        for required in REQUIRED_IMAGES.values():
            if not find_image(engine, required):
                progress(f"pulling {required.name_to_pull}")
                try:
                    engine.images.pull(required.name_to_pull)
                except APIError as error:
                    if required.is_mirrored or not shutil.which("mmdebstrap"):
                        raise _no_image(required, error) from error
                    to_build[required.fallback] = required.packages
        if to_build:
            progress(f"no image can be pulled; making {' and '.join(to_build)} from Debian's packages")
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda name: make_from_debian(engine, name, to_build[name]), to_build))
        return {role: find_image(engine, required) or required.fallback for role, required in REQUIRED_IMAGES.items()}


def with_packages(engine: docker.DockerClient, name: str, packages: list[str], progress: Callable[[str], None]) -> str:
    """The stack's Python image with Debian packages added, made in the same way as that image was."""
    for package in packages:
        if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", package):
            raise SkillcellError("invalid_request", f"{package!r} is not the name of a Debian package.", "Check it.")
    python = prepare(engine, progress)["python"]
    image = f"skillcell-base:{name}"
    progress(f"installing {', '.join(packages)}")
    if python == REQUIRED_IMAGES["python"].fallback:
        make_from_debian(engine, image, (*_PYTHON_PACKAGES, *packages))
        return image
    install = f"apt-get update && apt-get install -y --no-install-recommends {' '.join(packages)}"
    recipe = f"FROM {python}\nRUN export DEBIAN_FRONTEND=noninteractive && {install} && rm -rf /var/lib/apt/lists/*"
    try:
        engine.images.build(fileobj=io.BytesIO(recipe.encode()), tag=image, forcerm=True, nocache=True)
    except BuildError as error:
        printed = (step.get("stream", "").strip() for step in error.build_log)
        cause = " ".join(line for line in printed if "E: " in line)
        message = f"The packages could not be installed: {shorten(cause or error.msg, 600)}"
        raise SkillcellError("invalid_request", message, "Check the package names.") from error
    return image


def pull_if_absent(engine: docker.DockerClient, image: str, progress: Callable[[str], None]) -> None:
    if not _has_image(engine, image):
        progress(f"pulling {image}")
        try:
            engine.images.pull(image)
        except APIError as error:
            message = f"{image} cannot be pulled: {shorten(str(error.explanation))}."
            raise SkillcellError("unavailable", message, "Check its name, or pull it with `docker pull`.") from error


def _no_image(required: RequiredImage, error: APIError) -> SkillcellError:
    return SkillcellError(
        "unavailable",
        f"{required.name_to_pull} cannot be pulled: {shorten(str(error.explanation))}.",
        "Name a mirror in SKILLCELL_IMAGE_MIRROR, or install mmdebstrap to make the images from Debian's packages.",
    )


def make_from_debian(engine: docker.DockerClient, name: str, packages: tuple[str, ...]) -> None:
    hooks = [
        # The official image calls the program `registry`, so it gets that name here too.
        '--customize-hook=[ ! -e "$1/usr/bin/docker-registry" ] || ln -s docker-registry "$1/usr/bin/registry"',
        *(f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("man", "locale", "info")),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "root.tar")
        command = ["mmdebstrap", "--variant=essential", f"--include={','.join(packages)}", *hooks, _SUITE, str(archive)]
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if done.returncode:
            cause = " ".join([line for line in done.stderr.splitlines() if line.startswith("E:")][:3])
            raise SkillcellError("unavailable", f"mmdebstrap failed: {shorten(cause, 600)}", "Check the package names.")
        repository, _, tag = name.rpartition(":")
        engine.api.import_image_from_file(str(archive), repository, tag)
