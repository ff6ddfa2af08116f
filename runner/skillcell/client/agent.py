"""An agent's client."""

from typing import Any
from urllib.parse import quote

from pydantic import ValidationError

from skillcell.client.connection import Connection, refusal
from skillcell.contract import Envelope


class Client(Connection):
    """Calls skills. A refusal or a failure is an envelope too; only trouble with the request itself raises."""

    def __init__(self, url: str | None = None, token: str | None = None, *, agent: str | None = None) -> None:
        super().__init__(url, token)
        if agent:
            self._http.headers["Skillcell-Agent"] = quote(agent)

    def call(
        self,
        skill: str,
        args: dict[str, Any] | None = None,
        *,
        version: str | None = None,
        context: dict[str, Any] | None = None,
        wait_s: float = 30,
    ) -> Envelope:
        """Waits up to `wait_s`. After that the envelope's status is `queued` or `running`."""
        body = {"skill": skill, "args": {} if args is None else args, "version": version, "context": context or {}}
        return self._envelope("POST", "/v1/calls", {**body, "wait_s": wait_s})

    def wait(self, call_id: str, wait_s: float = 30) -> Envelope:
        return self._envelope("GET", f"/v1/calls/{quote(call_id, safe='')}", wait_s=wait_s)

    def skills(self) -> list[dict[str, Any]]:
        """The skills that this agent may call."""
        return list(self.request("GET", "/v1/skills")["skills"])

    def _envelope(self, method: str, path: str, body: object = None, **params: Any) -> Envelope:
        with self.stream(method, path, body, **params) as response:
            try:
                return Envelope.model_validate_json(response.read())
            except ValidationError:
                raise refusal(response) from None
