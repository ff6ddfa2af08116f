"""Brings an image from the local engine into the registry as an approved base."""

import io
import json
from contextlib import suppress

import docker
from docker.errors import APIError, BuildError, ContainerError, ImageNotFound

from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.contract.admin import Base
from skillcell.contract.errors import shorten
from skillcell.core.documents import validate
from skillcell.publish.access import RegistryAccess

_PROBE = """
import glob, importlib.util, json, os, pkgutil, platform, site, sys, sysconfig
modules = glob.glob(sysconfig.get_path("stdlib") + "/[a-z]*.py")
compiled = all(os.path.exists(importlib.util.cache_from_source(path)) for path in modules)
has = {
    "modules": sorted({found.name for found in pkgutil.iter_modules(site.getsitepackages())}),
    "programs": sorted({os.path.basename(one) for top in os.get_exec_path() for one in glob.glob(top + "/*")}),
}
print(json.dumps([sys.version_info[:2], platform.machine(), platform.libc_ver()[1], compiled, has]))
"""
_COMPILE = """
import compileall, py_compile, re, sysconfig
compileall.compile_dir(
    sysconfig.get_path("stdlib"), quiet=2, force=True, rx=re.compile("/(site-packages|tests?)/"),
    invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
)
"""
# Every cell has this PATH, whatever its image sets.
_PATH = "/usr/local/bin:/usr/bin:/bin"
_OLDEST_PYTHON = [3, 11]
# The glibc versions that uv has a wheel platform for.
_MANYLINUX = (40, 39, 38, 37, 36, 35, 34, 33, 32, 31, 28, 17)


def add(connection: Connection, access: RegistryAccess, engine: docker.DockerClient, name: str, image: str) -> Base:
    found, compiled = _probe(engine, image)
    # The digest is not known until the push. A placeholder lets a bad name be refused before that.
    base = validate(Base, {"name": name, "digest": "sha256:" + "0" * 64, **found}, "The base", "invalid_request")
    if not compiled:
        image = _with_bytecode(engine, image)
    base = base.model_copy(update={"digest": _push(access, engine, image, base.repository)})
    connection.request("POST", "/v1/admin/bases", base)
    return base


def _probe(engine: docker.DockerClient, image: str) -> tuple[dict[str, object], bool]:
    """The image's Python, platform, modules and programs, and whether its standard library is compiled."""
    try:
        engine.images.get(image)
        output = engine.containers.run(
            image,
            entrypoint=["python3", "-I", "-c", _PROBE],
            environment={"PATH": _PATH},
            user="65534",
            network_mode="none",
            # Docker 20.10 can deadlock when a container leaves a network, even `none`, so it joins no network.
            network_disabled=True,
            cap_drop=["ALL"],
            read_only=True,
            remove=True,
        )
    except ImageNotFound as error:
        raise SkillcellError("not_found", f"The engine has no image {image}.", "Pull or build it first.") from error
    except (APIError, ContainerError) as error:
        message = f"{image} has no working python3 in /usr/local/bin or /usr/bin."
        raise SkillcellError("invalid_request", message, "Every base needs one for its supervisor.") from error
    version, machine, glibc, compiled, has = json.loads(output)
    if version < _OLDEST_PYTHON or not glibc.startswith("2."):
        raise SkillcellError("invalid_request", f"{image} lacks glibc or Python 3.11 or later.", "Use one with both.")
    minor = next(one for one in _MANYLINUX if one <= int(glibc.split(".")[1]))
    return {"python": f"{version[0]}.{version[1]}", "platform": f"{machine}-manylinux_2_{minor}", **has}, compiled


def _with_bytecode(engine: docker.DockerClient, image: str) -> str:
    """Return the name of a copy of the image whose standard library is compiled.

    Official images have no bytecode, and a cell's root is read-only, so every import would compile its module again.
    """
    original = engine.api.inspect_image(image)
    # A tag keeps the image from being pruned, so other homes on this engine find the build cached.
    name = f"skillcell-compiled:{original['Id'].partition(':')[2][:12]}"
    command = ["/usr/bin/env", f"PATH={_PATH}", "python3", "-I", "-B", "-c", _COMPILE]
    steps = [f"RUN {json.dumps(command)}"]
    if user := original["Config"].get("User"):
        steps = ["USER 0", *steps, f"USER {user}"]
    recipe = io.BytesIO("\n".join([f"FROM {original['Id']}", *steps]).encode())
    try:
        engine.images.build(fileobj=recipe, tag=name, network_mode="none", forcerm=True, use_config_proxy=False)
    except BuildError as error:
        message = f"The standard library of {image} could not be compiled: {shorten(error.msg)}."
        raise SkillcellError("invalid_request", message, "Run `python3 -m compileall` when you build it.") from error
    return name


def _push(access: RegistryAccess, engine: docker.DockerClient, image: str, repository: str) -> str:
    target = access.name(repository)
    auth = access.login.for_engine([access.registry.scope(repository, push=True)])
    engine.api.tag(image, target, "latest")
    try:
        for line in engine.api.push(target, "latest", stream=True, decode=True, auth_config=auth):
            if "error" in line:
                hint = "Check that the engine reaches the registry."
                raise SkillcellError("unavailable", f"{image} could not be pushed: {line['error']}.", hint)
    finally:
        with suppress(APIError):
            engine.api.remove_image(f"{target}:latest", noprune=True)
    architecture = engine.api.inspect_image(image)["Architecture"]
    return access.registry.resolve(repository, "latest", architecture)
