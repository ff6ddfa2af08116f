"""Error codes, and the one exception that carries them."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import BaseModel
from pydantic_core import to_json

from skillcell import limits

Kind = Literal["retryable", "correctable", "fatal"]

# For each code, its HTTP status and its usual kind. A call that was accepted has status 200, however it ends.
CODES: dict[str, tuple[int, Kind]] = {
    "invalid_request": (400, "correctable"),
    "unauthenticated": (401, "fatal"),
    "forbidden": (403, "fatal"),
    "untrusted_image": (403, "fatal"),
    "not_found": (404, "correctable"),
    "conflict": (409, "correctable"),
    "too_large": (413, "correctable"),
    "invalid_args": (422, "correctable"),
    "missing_context": (422, "correctable"),
    "invalid_plan": (422, "correctable"),
    "invalid_skill": (422, "correctable"),
    "invalid_policy": (422, "correctable"),
    "rate_limited": (429, "retryable"),
    "circuit_open": (429, "retryable"),
    "quota_exceeded": (429, "retryable"),
    "internal_error": (500, "fatal"),
    "audit_broken": (500, "fatal"),
    "unavailable": (503, "retryable"),
    "skill_failed": (200, "fatal"),
    "invalid_result": (200, "fatal"),
    "timeout": (200, "fatal"),
    "out_of_memory": (200, "fatal"),
    "cpu_limit": (200, "fatal"),
    "process_limit": (200, "fatal"),
    "scratch_full": (200, "fatal"),
    "output_too_large": (200, "correctable"),
    "queue_timeout": (200, "retryable"),
    "approval_expired": (200, "fatal"),
    "skipped": (200, "fatal"),
    "cancelled": (200, "fatal"),
    "outcome_unknown": (200, "fatal"),
}


class Issue(BaseModel):
    """One thing that is wrong in a value, with its path and what was expected there."""

    path: str
    expected: str
    received: str
    example: str | None = None

    def __str__(self) -> str:
        return f"{self.path or 'top level'}: expected {self.expected}, received {self.received}"


class Error(BaseModel):
    """A failure as callers receive it. `kind` says whether to try again, correct the request or give up."""

    code: str
    kind: Kind
    message: str
    hint: str = ""
    issues: list[Issue] = []
    rule: str | None = None
    retry_after_s: int | None = None


class SkillcellError(Exception):
    """A failure with a cause and a fix that a user can read."""

    def __init__(
        self,
        code: str,
        message: str,
        hint: str = "",
        *,
        issues: Sequence[Issue] = (),
        rule: str | None = None,
        kind: Kind | None = None,
        retry_after_s: int | None = None,
    ) -> None:
        super().__init__(f"{message} {hint}".strip())
        self.status, usual_kind = CODES.get(code, CODES["internal_error"])
        self.error = Error(
            code=code,
            kind=kind or usual_kind,
            message=message,
            hint=hint,
            issues=list(issues),
            rule=rule,
            retry_after_s=retry_after_s,
        )

    @classmethod
    def of(cls, error: Error) -> "SkillcellError":
        return cls(**dict(error))


def shorten(text: str, most: int = limits.QUOTED_CHARS) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def quote(value: object) -> str:
    """A value as short JSON, for a message."""
    try:
        return shorten(to_json(value, fallback=str, bytes_mode="base64").decode())
    except ValueError:
        return "a value that has no JSON form"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word[: limits.QUOTED_CHARS], list(known), n=1)
    return f"Did you mean '{close[0]}'?" if close else ""


def path_text(path: Iterable[str | int]) -> str:
    """A place in a JSON value, such as `items[0].price`."""
    return shorten("".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix("."))
