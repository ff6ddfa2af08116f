"""A chat model at any endpoint that speaks OpenAI's API."""

import os

import openai

from skillcell.contract import SkillcellError
from skillcell.contract.errors import shorten

Message = dict[str, str]

_TOKENS = 2000


class Model:
    """A chat model that `ask` uses to plan and to answer."""

    def __init__(
        self, name: str, base_url: str | None = None, api_key: str | None = None, timeout_s: float = 60
    ) -> None:
        """The endpoint and key default to OPENAI_BASE_URL and OPENAI_API_KEY. A local endpoint needs no key."""
        self.name = name
        key = api_key or os.environ.get("OPENAI_API_KEY")
        if not (key or base_url or os.environ.get("OPENAI_BASE_URL")):
            raise SkillcellError(
                "invalid_request", "No model endpoint is set.", "Set OPENAI_API_KEY or OPENAI_BASE_URL."
            )
        self._api = openai.OpenAI(base_url=base_url, api_key=key or "none", timeout=timeout_s, max_retries=3)

    def complete(self, messages: list[Message]) -> str:
        try:
            reply = self._api.chat.completions.create(model=self.name, messages=messages, max_completion_tokens=_TOKENS)  # type: ignore[arg-type]
            return reply.choices[0].message.content or ""
        except (openai.OpenAIError, AttributeError, TypeError, IndexError) as error:
            message = f"The model {self.name} did not answer: {shorten(str(error))}"
            raise SkillcellError("unavailable", message, "Check the endpoint, the key and the model's name.") from error
