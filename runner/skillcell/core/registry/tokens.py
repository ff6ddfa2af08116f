"""The registry's token authentication: the dispatcher issues tokens, publishers and workers ask for them."""

import base64
import datetime
import re
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import httpx2
import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from pydantic_core import from_json

from skillcell import limits
from skillcell.contract import Error, SkillcellError
from skillcell.contract.names import new_id
from skillcell.core.crypto import keys
from skillcell.core.registry.transport import body, exchange, http_client

SERVICE = "skillcell-registry"
ISSUER = "skillcell"
WORKER_USER = "worker"

_ANSWER_BYTES = 64 * limits.KB
# The token specification says that a token lasts at least a minute, so half of that is safe with any registry.
_CACHE_S = 30


def certificate(private_pem: str) -> str:
    """The self-signed certificate by which the registry knows the issuer."""
    key = keys.private_key(private_pem)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, ISSUER)])
    since = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), since, since + datetime.timedelta(days=36500)
    ).add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def parse_scopes(scopes: Iterable[str]) -> list[tuple[str, list[str]]]:
    """Each repository that is asked for, with its actions."""
    parts = [one.split(":") for several in scopes for one in several.split()]
    return [(part[1], part[2].split(",")) for part in parts if len(part) == 3 and part[0] == "repository"]


class Issuer:
    """Signs the tokens that the built-in registry accepts. Called with scopes, it authorises the dispatcher itself."""

    def __init__(self, private_pem: str, certificate_pem: str, now: Callable[[], float]) -> None:
        self._now = now
        self._key = keys.private_key(private_pem)
        der = x509.load_pem_x509_certificate(certificate_pem.encode()).public_bytes(serialization.Encoding.DER)
        self._headers = {"x5c": [base64.b64encode(der).decode()]}

    def issue(self, subject: str, access: Iterable[tuple[str, list[str]]]) -> str:
        now = int(self._now())
        claims = {
            "iss": ISSUER,
            "aud": SERVICE,
            "sub": subject,
            "jti": new_id(),
            "iat": now,
            "nbf": now - 60,
            "exp": now + limits.REGISTRY_TOKEN_S,
            "access": [{"type": "repository", "name": name, "actions": actions} for name, actions in access],
        }
        return jwt.encode(claims, self._key, "ES256", self._headers)

    def __call__(self, scopes: Sequence[str]) -> str:
        return "Bearer " + self.issue("dispatcher", parse_scopes(scopes))


class TokenSource:
    """Gets registry tokens from one token service and caches them. It follows no redirect."""

    def __init__(self, url: str, user: str, password: str, service: str = SERVICE, ca_file: Path | None = None) -> None:
        self._http, self._url, self._service = http_client(url, ca_file), httpx2.URL(url), service
        self._login = {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}
        self._tokens: dict[tuple[str, ...], str] = {}
        self._cache_expires = 0.0

    def token(self, scopes: Sequence[str]) -> str:
        if time.monotonic() > self._cache_expires:
            self._tokens, self._cache_expires = {}, time.monotonic() + _CACHE_S
        if not (token := self._tokens.get(tuple(scopes))):
            token = self._tokens[tuple(scopes)] = self._ask(scopes)
        return token

    def _ask(self, scopes: Sequence[str]) -> str:
        url = self._url.copy_merge_params({"service": self._service, "scope": list(scopes)})
        request = self._http.build_request("GET", url, headers=self._login)
        with exchange(self._http, request, time.monotonic() + limits.REGISTRY_READ_S) as answer:
            text = b"".join(body(answer, "The registry's token", _ANSWER_BYTES))
        try:
            document = from_json(text)
            if answer.status_code == 409:  # A dispatcher with an external registry says what to do instead.
                raise SkillcellError.of(Error.model_validate(document["error"]))
            token = document.get("token") or document["access_token"]
            if answer.is_success and re.fullmatch("[!-~]+", token):
                return str(token)
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        message = f"{url.netloc.decode()} gave no registry token (status {answer.status_code})."
        raise SkillcellError("unavailable", message, "Check the credentials.")

    def __call__(self, scopes: Sequence[str]) -> str:
        return "Bearer " + self.token(scopes)

    def for_engine(self, scopes: Sequence[str]) -> dict[str, str]:
        return {"registrytoken": self.token(scopes)}
