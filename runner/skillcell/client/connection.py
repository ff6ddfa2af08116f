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
    """The URL and token to use: the arguments, else `SKILLCELL_URL` and `SKILLCELL_TOKEN`, else the local stack's."""
    url = url or os.environ.get("SKILLCELL_URL")
    token = token or os.environ.get("SKILLCELL_TOKEN")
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
    if agent:
        headers["Skillcell-Agent"] = quote(agent)
    return {
        "headers": headers,
        "timeout": httpx2.Timeout(limits.WAIT_S + 30, connect=10, pool=None),
        # Each call that waits for its result holds a connection, so a limit would make calls wait for each other.
        "limits": httpx2.Limits(max_connections=None),
        # A proxy from the environment could read the token in a request that is not encrypted.
        "trust_env": url.startswith("https:"),
    }


def query(params: dict[str, Any]) -> dict[str, Any] | None:
    """The query parameters that have a value."""
    return {name: value for name, value in params.items() if value is not None} or None


@contextmanager
def broken(url: str) -> Iterator[None]:
    """Turns a transport failure into a `BrokenError`, which says whether the request may have arrived."""
    try:
        yield
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise NoResponseError(url, error, sent=not isinstance(error, _NEVER_SENT)) from error


class Connection:
    """Sends single requests to any route, with no retries. The command line and the publisher use it."""

    def __init__(self, url: str | None = None, token: str | None = None, *, agent: str | None = None) -> None:
        """`agent` lets an admin call in that agent's name."""
        self.url, self.token = locate(url, token)
        self._http = httpx2.Client(**http_options(self.url, self.token, agent))

    @contextmanager
    def stream(
        self, method: str, path: str, body: object = None, content: Iterable[bytes] | bytes | None = None, **params: Any
    ) -> Iterator[httpx2.Response]:
        """`body` is sent as JSON, and `content` as it is."""
        if body is not None:
            content = to_json(body)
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

    def get_all(self, path: str, limit: int = limits.PAGE_ITEMS, **params: Any) -> Any:
        """Reads a list page by page, and joins the pages into one response."""
        whole = self.request("GET", path, limit=limit, **params)
        cursor = whole.pop("next_cursor", None)
        while cursor:
            page = self.request("GET", path, limit=limit, cursor=cursor, **params)
            cursor = page.pop("next_cursor", None)
            for name, items in page.items():
                if isinstance(items, dict):
                    whole[name].update(items)
                else:
                    whole[name].extend(items)
        return whole

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
