"""Brings an image from the local engine into the registry as an approved base."""

import json
from contextlib import suppress

import docker
from docker.errors import APIError, ContainerError, ImageNotFound

from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.contract.admin import Base
from skillcell.documents import validate
from skillcell.publish.publisher import RegistryAccess
from skillcell.registry.client import scope

_PROBE = """
import json, platform, sys
print(json.dumps([sys.version_info[:2], platform.machine(), platform.libc_ver()[1]]))
"""
_OLDEST_PYTHON = [3, 11]
# The glibc versions that uv has a wheel platform for.
_MANYLINUX = (40, 39, 38, 37, 36, 35, 34, 33, 32, 31, 28, 17)


def add(connection: Connection, access: RegistryAccess, engine: docker.DockerClient, name: str, image: str) -> Base:
    found = {"name": name, "digest": "sha256:" + "0" * 64, **_probe(engine, image)}
    base = validate(Base, found, "The base", "invalid_request")
    base = base.model_copy(update={"digest": _push(access, engine, image, base.repository)})
    connection.request("POST", "/v1/admin/bases", base)
    return base


def _probe(engine: docker.DockerClient, image: str) -> dict[str, str]:
    try:
        engine.images.get(image)
        output = engine.containers.run(
            image,
            entrypoint=["python3", "-I", "-c", _PROBE],
            # A cell gets this path, whatever the image says.
            environment={"PATH": "/usr/local/bin:/usr/bin:/bin"},
            user="65534",
            network_mode="none",
            cap_drop=["ALL"],
            read_only=True,
            remove=True,
        )
    except ImageNotFound as error:
        raise SkillcellError("not_found", f"The engine has no image {image}.", "Pull or build it first.") from error
    except (APIError, ContainerError) as error:
        message = f"{image} has no working python3 in /usr/local/bin or /usr/bin."
        raise SkillcellError("invalid_request", message, "Every base needs one for its supervisor.") from error
    version, machine, glibc = json.loads(output)
    if version < _OLDEST_PYTHON or not glibc.startswith("2."):
        raise SkillcellError("invalid_request", f"{image} lacks glibc or Python 3.11 or later.", "Use one with both.")
    minor = next(one for one in _MANYLINUX if one <= int(glibc.split(".")[1]))
    return {"python": f"{version[0]}.{version[1]}", "platform": f"{machine}-manylinux_2_{minor}"}


def _push(access: RegistryAccess, engine: docker.DockerClient, image: str, repository: str) -> str:
    target = f"{access.host}/{repository}"
    auth = {"registrytoken": access.tokens.token([scope(repository, push=True)])}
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
