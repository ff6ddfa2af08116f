"""The registry's token authentication: the dispatcher issues tokens, publishers and workers ask for them."""

import base64
import datetime
import time
from collections.abc import Callable, Iterable, Sequence

import httpx2
import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.names import new_id
from skillcell.registry.client import http_client
from skillcell.signing import keys

SERVICE = "skillcell-registry"
ISSUER = "skillcell"
WORKER_USER = "worker"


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
    """Asks one configured address, never one that the registry names."""

    def __init__(self, url: str, user: str, password: str) -> None:
        self._http, self._url, self._auth = http_client(url), url, (user, password)
        self._tokens: dict[tuple[str, ...], str] = {}
        self._until = 0.0

    def token(self, scopes: Sequence[str]) -> str:
        if time.monotonic() > self._until:
            self._tokens, self._until = {}, time.monotonic() + 60
        if token := self._tokens.get(tuple(scopes)):
            return token
        try:
            answer = self._http.get(self._url, params={"service": SERVICE, "scope": list(scopes)}, auth=self._auth)
            token = str(answer.raise_for_status().json()["token"])
        except (httpx2.HTTPError, ValueError, KeyError) as error:
            message = f"The dispatcher gave no registry token: {str(error).splitlines()[0] if str(error) else error!r}."
            raise SkillcellError("unavailable", message, "Check that it runs, and the credentials.") from error
        self._tokens[tuple(scopes)] = token
        return token

    def __call__(self, scopes: Sequence[str]) -> str:
        return "Bearer " + self.token(scopes)
