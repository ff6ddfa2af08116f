"""HTTP to a dispatcher, with its failures as `SkillcellError`."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import httpx2
from pydantic_core import from_json, to_json

from skillcell import limits
from skillcell.contract import Error, SkillcellError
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


def refusal(response: httpx2.Response) -> SkillcellError:
    try:
        return SkillcellError.of(Error.model_validate(from_json(response.content)["error"]))
    except (ValueError, KeyError, TypeError):
        message = f"{response.url.netloc.decode()} answered {response.status_code}, not as a dispatcher does."
        return SkillcellError("unavailable", message, "Check SKILLCELL_URL.")


class Connection:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self.url, self.token = locate(url, token)
        secure = self.url.startswith("https:")
        self._http = httpx2.Client(
            headers={"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"},
            timeout=httpx2.Timeout(limits.WAIT_S + 30, connect=10),
            # A proxy from the environment would see the token of a plain request.
            trust_env=secure,
        )

    @contextmanager
    def stream(
        self, method: str, path: str, body: object = None, content: Iterable[bytes] | bytes | None = None, **params: Any
    ) -> Iterator[httpx2.Response]:
        query = {name: value for name, value in params.items() if value is not None}
        content = content if body is None else to_json(body)
        try:
            with self._http.stream(method, self.url + path, content=content, params=query or None) as response:
                yield response
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            if (method, path) == ("POST", "/v1/calls") and not isinstance(error, _NEVER_SENT):
                message = f"It is not known whether the call was accepted: the connection broke ({error})."
                raise SkillcellError(
                    "outcome_unknown", message, "Check for its effect before you call again."
                ) from error
            hint = "Check that it runs, with `skillcell status`."
            raise SkillcellError(
                "unavailable", f"The dispatcher at {self.url} did not answer: {error}.", hint
            ) from error

    def chunks(self, path: str, **params: Any) -> Iterator[bytes]:
        with self.stream("GET", path, **params) as response:
            if not response.is_success:
                response.read()
                raise refusal(response)
            yield from response.iter_bytes()

    def request(self, method: str, path: str, body: object = None, **params: Any) -> Any:
        with self.stream(method, path, body, **params) as response:
            content = response.read()
        if not response.is_success or response.headers.get("content-type") != "application/json":
            raise refusal(response)
        return from_json(content)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
