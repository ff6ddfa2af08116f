"""HTTP to a dispatcher, with its failures as `SkillcellError`."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import quote

import httpx2
from pydantic_core import to_json

from skillcell import limits
from skillcell.client.operations import ApiResponse, NoResponseError
from skillcell.contract import SkillcellError
from skillcell.home import Home

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.InvalidURL)


def locate(url: str | None, token: str | None) -> tuple[str, str]:
    """Arguments first, then `SKILLCELL_URL` and `SKILLCELL_TOKEN`, then the local stack."""
    url, token = url or os.environ.get("SKILLCELL_URL"), token or os.environ.get("SKILLCELL_TOKEN")
    if not url or not token:
        home = Home()
        local = json.loads(home.stack.read_bytes())["url"] if home.stack.exists() else None
        url = url or local
        if not url:
            hint = "Start one with `skillcell up --detach`, or set SKILLCELL_URL and SKILLCELL_TOKEN."
            raise SkillcellError("unavailable", f"No stack runs from {home.path}.", hint)
        # The operator's token goes to its own stack and nowhere else.
        if not token and url.rstrip("/") != local:
            raise SkillcellError("unauthenticated", f"There is no token for {url}.", "Set SKILLCELL_TOKEN.")
        token = token or home.token.read_text()
    if not url.startswith(("http://", "https://")):
        raise SkillcellError("invalid_request", f"{url!r} is not a URL.", "Start it with http:// or https://.")
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise SkillcellError("unauthenticated", "The token has characters that no token has.", "Copy it again.")
    return url.rstrip("/"), token


def http_options(url: str, token: str, agent: str | None) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    return {
        "headers": headers | ({"Skillcell-Agent": quote(agent)} if agent else {}),
        "timeout": httpx2.Timeout(limits.WAIT_S + 30, connect=10, pool=None),
        # Each call that waits holds a connection.
        "limits": httpx2.Limits(max_connections=None),
        # A proxy from the environment would see the token of a plain request.
        "trust_env": url.startswith("https:"),
    }


def query(params: dict[str, Any]) -> dict[str, Any] | None:
    return {name: value for name, value in params.items() if value is not None} or None


@contextmanager
def broken(url: str) -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise NoResponseError(url, error, sent=not isinstance(error, _NEVER_SENT)) from error


class Connection:
    def __init__(self, url: str | None = None, token: str | None = None, *, agent: str | None = None) -> None:
        """`agent` lets an admin call in that agent's name."""
        self.url, self.token = locate(url, token)
        self._http = httpx2.Client(**http_options(self.url, self.token, agent))

    @contextmanager
    def stream(
        self, method: str, path: str, body: object = None, content: Iterable[bytes] | bytes | None = None, **params: Any
    ) -> Iterator[httpx2.Response]:
        content = content if body is None else to_json(body)
        with (
            broken(self.url),
            self._http.stream(method, self.url + path, content=content, params=query(params)) as response,
        ):
            yield response

    def chunks(self, path: str, **params: Any) -> Iterator[bytes]:
        with self.stream("GET", path, **params) as response:
            if not response.is_success:
                raise ApiResponse(response.status_code, response.read()).refusal()
            yield from response.iter_bytes()

    def request(self, method: str, path: str, body: object = None, **params: Any) -> Any:
        with self.stream(method, path, body, **params) as response:
            return ApiResponse(response.status_code, response.read()).json()

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
