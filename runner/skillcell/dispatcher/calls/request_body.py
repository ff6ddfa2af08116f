"""The body of a call or a plan as it arrived, which is parsed only once its sender is known."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic_core import from_json

from skillcell.contract import SkillcellError
from skillcell.contract.envelope import Request
from skillcell.core import documents

Model = TypeVar("Model", bound=Request)

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


@dataclass(frozen=True, slots=True)
class RequestBody(Generic[Model]):
    """Calling it parses it. It is plain data, so a large one can be sent to a helper process instead."""

    model: type[Model]
    # The refusal, if the body could not be read.
    content: bytes | SkillcellError
    # The headers of these names.
    idempotency_key: str | None = None
    traceparent: str | None = None

    def __call__(self) -> Model:
        if isinstance(self.content, SkillcellError):
            raise self.content
        fields = parse_fields(self.content)
        if isinstance(fields, dict):
            if self.idempotency_key is not None:
                fields["idempotency_key"] = self.idempotency_key
            fields.setdefault("traceparent", self.traceparent)
        return documents.validate(self.model, fields, "The request", "invalid_request")


def parse_fields(content: bytes) -> Any:
    try:
        return from_json(content.removeprefix(_BYTE_ORDER_MARK), allow_inf_nan=False)
    except ValueError as error:
        hint = 'Send UTF-8 JSON such as {"skill": "name", "args": {}}, nested at most 200 deep.'
        raise SkillcellError("invalid_request", f"The request is not valid JSON: {error}.", hint) from error
