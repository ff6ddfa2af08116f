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
_PARSER_DEPTH = 200
Status = Literal["success", "error", "queued", "running", "awaiting_approval"]


def parse_answer(text: bytes | bytearray) -> Any:
    """JSON with a result as its `data`. It is read as deep down as it can come to lie in another envelope."""
    around = _PARSER_DEPTH - limits.RESULT_DEPTH - 1
    try:
        value = from_json(b"[" * around + text + b"]" * around, allow_inf_nan=False)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise ValueError(f"it is nested more than {limits.RESULT_DEPTH} deep") from None
        raise
    for _ in range(around):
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
        """What the audit log files it under."""
        return self.trace_id or (self.traceparent and self.traceparent[3:35])

    @field_validator("traceparent")
    @classmethod
    def _readable(cls, text: str | None) -> str | None:
        """The standard says to ignore one that is not valid, and to read a later version as this one."""
        match = _TRACEPARENT.fullmatch(text or "")
        return f"00-{match[1]}" if match and not (text and text.startswith("00") and match[2]) else None

    @field_validator("args", "context", "steps", "given", check_fields=False)
    @classmethod
    def _finite(cls, value: Any) -> Any:
        """A parser reads 1e999 as infinity, which JSON cannot carry on."""
        plain = [dict(step) for step in value] if isinstance(value, tuple) else value
        if b"Infinity" in (text := to_json(plain)) or b"NaN" in text:
            try:
                from_json(text, allow_inf_nan=False)
            except ValueError:
                raise ValueError("finite numbers") from None
        return value


class CallRequest(Request):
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
