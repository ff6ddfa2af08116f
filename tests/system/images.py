"""Stand-ins for the official images, made from Debian's packages, and a registry to pull them from."""

import secrets
import shutil
import ssl
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
from docker.errors import ImageNotFound

from skillcell.local.engine import REQUIRED_IMAGES, make_from_debian
from tests.support.stack import free_port, until

# Like the official image it has no bytecode. It trusts what this machine trusts, so that packages install.
_PYTHON = """
FROM {debian}
COPY trusted.pem /etc/trusted.pem
ENV PIP_CERT=/etc/trusted.pem SSL_CERT_FILE=/etc/trusted.pem
RUN find /usr/lib -name '*.pyc' -delete
"""


def remove(engine, *names):
    for name in names:
        with suppress(ImageNotFound):
            engine.api.remove_image(name)


def remove_under(engine, prefix):
    """Removes every name that begins with the prefix, and the images that then have none."""
    for image in engine.api.images():
        names = [*(image["RepoTags"] or ()), *(image["RepoDigests"] or ())]
        remove(engine, *(name for name in names if name.startswith(prefix)))


@contextmanager
def stand_ins(engine):
    """Yields an image for each of python, redis and registry."""
    prefix = f"skillcell-stand-in-{secrets.token_hex(4)}:"
    debian, python, services = (prefix + tag for tag in ("debian", "python", "services"))
    # With what the official images have, and the Dockerfile and the health checks use.
    packages = {
        debian: (*REQUIRED_IMAGES["python"].packages, "python3-venv", "passwd"),
        services: (*REQUIRED_IMAGES["redis"].packages, "wget"),
    }
    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: make_from_debian(engine, name, packages[name]), packages))
        with tempfile.TemporaryDirectory() as context:
            shutil.copyfile(ssl.get_default_verify_paths().cafile, Path(context, "trusted.pem"))
            Path(context, "Dockerfile").write_text(_PYTHON.format(debian=debian))
            built, _ = engine.images.build(path=context, tag=python, forcerm=True)
        try:
            yield {"python": python, "redis": services, "registry": services}
        finally:
            remove(engine, f"skillcell-compiled:{built.id.partition(':')[2][:12]}")
    finally:
        remove(engine, python, debian, services)


@contextmanager
def mirror(engine, registry_image, images):
    """Yields the address of a registry that holds `images` (name there: name here). The engine has none by it."""
    host = f"127.0.0.1:{free_port()}"
    config = f"{{version: 0.1, storage: {{filesystem: {{rootdirectory: /data}}}}, http: {{addr: '{host}'}}}}"
    command = ["sh", "-c", 'echo "$0" > /config.yml && exec registry serve /config.yml', config]
    container = engine.containers.create(registry_image, command, network_mode="host")

    def answers():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://{host}/v2/", trust_env=False).is_success

    try:
        container.start()
        until(answers)
        for name, image in images.items():
            engine.api.tag(image, f"{host}/{name}")
            lines = list(engine.api.push(f"{host}/{name}", stream=True, decode=True))
            assert not any("error" in line for line in lines), lines
        remove_under(engine, f"{host}/")
        yield host
    finally:
        container.remove(force=True, v=True)
        remove_under(engine, f"{host}/")
