"""A call, and the envelope that it ends in."""

import re
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator
from pydantic_core import from_json, to_json

from skillcell import limits
from skillcell.contract.errors import Error
from skillcell.contract.files import InputFile, OutputFile, check_distinct
from skillcell.contract.names import ID_PATTERN
from skillcell.contract.strict import Strict

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-((?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(-.*)?")
# How deeply pydantic's parser lets JSON nest.
_PARSER_DEPTH = 200
Status = Literal["success", "error", "queued", "running", "awaiting_approval"]


def parse_answer(text: bytes | bytearray) -> Any:
    """Parses JSON that has a result as its `data`, and refuses a result that nests more than `limits.RESULT_DEPTH`
    deep.

    A result must stay readable when it is later nested in a plan's envelope. The parser's own limit cannot be set, so
    the text is wrapped in enough brackets to use up the difference.
    """
    padding = _PARSER_DEPTH - limits.RESULT_DEPTH - 1
    try:
        value = from_json(b"[" * padding + text + b"]" * padding, allow_inf_nan=False)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise ValueError(f"it is nested more than {limits.RESULT_DEPTH} deep") from None
        raise
    for _ in range(padding):
        (value,) = value
    return value


class Request(Strict):
    """What a call and a plan have in common."""

    context: dict[str, Any] = Field(default_factory=dict, description="Facts of the conversation, for the skill.")
    dry_run: bool = Field(False, description="Check it and run nothing.")
    idempotency_key: str | None = Field(
        None, min_length=1, max_length=255, description="Or the Idempotency-Key header."
    )
    trace_id: str | None = Field(None, pattern=ID_PATTERN, description="Of the search that led to it.")
    traceparent: str | None = Field(None, description="W3C trace context. Or the header of that name.")
    wait_s: float = Field(30, ge=0, le=limits.WAIT_S, description="How long to wait. 0 only enqueues.")

    @property
    def trace(self) -> str | None:
        """The id of its trace in the audit log: `trace_id`, or else the trace id within `traceparent`."""
        if self.trace_id:
            return self.trace_id
        return self.traceparent[3:35] if self.traceparent else None

    @field_validator("traceparent")
    @classmethod
    def _readable(cls, text: str | None) -> str | None:
        """The standard says to ignore one that is not valid, and to read a later version as this one."""
        match = _TRACEPARENT.fullmatch(text or "")
        if not match:
            return None
        fields, extra = match.groups()
        # Only a version after 00 may have further fields.
        if extra and match[0].startswith("00"):
            return None
        return f"00-{fields}"

    @field_validator("args", "context", "steps", "given", check_fields=False)
    @classmethod
    def _finite(cls, value: Any) -> Any:
        """Refuses a number such as 1e999, which a parser reads as infinity and which JSON cannot express."""
        plain = [dict(step) for step in value] if isinstance(value, tuple) else value
        text = to_json(plain)
        # The search is fast, but also finds these words inside strings. Parsing tells the two apart.
        if b"Infinity" in text or b"NaN" in text:
            try:
                from_json(text, allow_inf_nan=False)
            except ValueError:
                raise ValueError("finite numbers") from None
        return value


class CallRequest(Request):
    """A request to run one skill."""

    skill: str = Field(max_length=128)
    args: Any = Field(default_factory=dict, description="What the skill's schema asks for.")
    version: str | None = Field(None, max_length=128, description="Exact, or a range such as ^1.9.0.")
    files: tuple[InputFile, ...] = Field((), max_length=limits.CALL_FILES, description="Put in its working folder.")
    queue_timeout_s: float | None = Field(None, gt=0, description="Give up if no worker has taken it by then.")

    @field_validator("files")
    @classmethod
    def _distinct(cls, files: tuple[InputFile, ...]) -> tuple[InputFile, ...]:
        check_distinct(file.path for file in files)
        return files


class Envelope(BaseModel):
    """The state of a call and, once it has ended, its result or its error. A refusal has this same shape."""

    call_id: str
    skill: str | None = None
    version: str | None = None
    digest: str | None = None
    status: Status
    execution_time_ms: int = 0
    attempts: int = 0
    result_summary: str
    data: Any = None
    next_steps: list[str] = Field(default_factory=list)
    files: list[OutputFile] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    error: Error | None = None
    dry_run: bool = False
    cached: bool = False

    @property
    def final(self) -> bool:
        return self.status in ("success", "error")
