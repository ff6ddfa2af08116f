"""Logs in to an external registry, by the Basic or Bearer challenge that it makes."""

import base64
import ipaddress
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from urllib.request import parse_http_list

import httpx2

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import quote
from skillcell.core.registry.tokens import TokenSource
from skillcell.core.registry.transport import exchange, http_client
from skillcell.core.settings import ServiceSettings


def _loopback(url: httpx2.URL) -> bool:
    try:
        return ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        return url.host == "localhost"


def check_private(url: str, registry: str) -> None:
    """Raises unless a password may be sent to `url`.

    Plain HTTP is allowed only on loopback, and only if the registry is there too. Otherwise a remote registry could
    direct the password to any port of this machine.
    """
    try:
        target = httpx2.URL(url)
        local = target.scheme == "http" and _loopback(target) and _loopback(httpx2.URL(registry))
        if target.host and (target.scheme == "https" or local):
            return
    except httpx2.InvalidURL:
        pass
    message = f"The registry's password is not sent to {quote(url)}, which is not HTTPS."
    raise SkillcellError("invalid_request", message, "Give the registry and its token service TLS.")


class Login:
    """The user and password of an external registry. Called with scopes, it returns the Authorization header."""

    def __init__(self, url: str, user: str, password: str, ca_file: Path | None = None) -> None:
        check_private(url, url)
        self._url, self._user, self._password, self._ca_file = url, user, password, ca_file

    @cached_property
    def _tokens(self) -> TokenSource | None:
        """The registry's token service, or None if it takes the password itself.

        The challenge is fetched before the first real request, as engines do, because an upload cannot be sent twice.
        """
        with http_client(self._url, self._ca_file) as http:
            request = http.build_request("GET", httpx2.URL(self._url).join("/v2/"))
            with exchange(http, request, time.monotonic() + limits.REGISTRY_READ_S) as answer:
                if answer.status_code not in (200, 401):
                    message = f"The registry answered {answer.status_code} when asked how to log in."
                    raise SkillcellError("unavailable", message, "Check its address.")
                scheme, _, rest = next(iter(answer.headers.get_list("WWW-Authenticate")), "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        pairs = (one.partition("=") for one in parse_http_list(rest))
        challenge = {name.strip().lower(): value.strip().strip('"') for name, _, value in pairs}
        realm = challenge.get("realm", "")
        check_private(realm, self._url)
        return TokenSource(realm, self._user, self._password, challenge.get("service", ""), self._ca_file)

    def __call__(self, scopes: Sequence[str]) -> str:
        if self._tokens:
            return self._tokens(scopes)
        return "Basic " + base64.b64encode(f"{self._user}:{self._password}".encode()).decode()

    def for_engine(self, scopes: Sequence[str]) -> dict[str, str]:
        """Credentials for a Docker engine. It gets the password, because a token may expire during a long pull."""
        # Log in first, which raises if the challenge is unsafe. The engine would follow it without that check.
        self(scopes)
        address = httpx2.URL(self._url).netloc.decode()
        return {"username": self._user, "password": self._password, "serveraddress": address}


def external(settings: ServiceSettings) -> Login | None:
    """How a dispatcher or worker logs in, unless the registry is the built-in one."""
    if not settings.external_registry_url:
        return None
    password = settings.registry_password.get_secret_value()
    return Login(settings.registry_url, settings.registry_user, password, settings.registry_ca_file)
