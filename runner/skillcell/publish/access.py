"""How a publisher reaches the registry, and how it signs with a program of its own."""

import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from skillcell.client.connection import Connection
from skillcell.contract.admin import ImageRef, Site
from skillcell.contract.errors import shorten
from skillcell.core.registry.client import Registry, image_name
from skillcell.core.registry.login import Login
from skillcell.core.registry.tokens import TokenSource
from skillcell.publish.folder import invalid


class RegistryAccess:
    """A client of the private registry with an admin's rights, and the full names of the images in it."""

    def __init__(self, connection: Connection, url: str | None = None) -> None:
        """`url` is where this machine reaches the registry, if not at the address that the dispatcher names."""
        self.site = Site.model_validate(connection.request("GET", "/v1/admin/site"))
        named = self.site.registry_url
        url = urlsplit(url or named)._replace(path=urlsplit(named).path).geturl()
        ca_file = Path(path) if (path := os.environ.get("SKILLCELL_REGISTRY_CA_FILE")) else None
        self.login: Login | TokenSource
        if user := os.environ.get("SKILLCELL_PUSH_USER"):
            self.login = Login(url, user, os.environ.get("SKILLCELL_PUSH_PASSWORD", ""), ca_file)
        else:
            self.login = TokenSource(f"{connection.url}/v1/registry/token", "admin", connection.token)
        self.registry = Registry(url, self.login, ca_file)

    def name(self, repository: str) -> str:
        return image_name(self.site.registry_url, repository)

    def reference(self, ref: ImageRef) -> str:
        return f"{self.name(ref.repository)}@{ref.digest}"


@dataclass(frozen=True)
class SigningCommand:
    """An admin's own program that signs the reference appended to it, such as `cosign sign --key KMS_URL`."""

    command: str

    def run(self, reference: str) -> None:
        try:
            words = [*shlex.split(self.command), reference]
            done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        except (OSError, ValueError) as error:
            raise invalid(f"The signing command did not start: {error}.", "Check --sign-with.") from error
        if done.returncode:
            last_line = shorten(" ".join(done.stdout.strip().splitlines()[-1:]), 800)
            raise invalid(
                f"The signing command failed with status {done.returncode}: {last_line}", "Check --sign-with."
            )
