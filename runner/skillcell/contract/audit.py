"""What reviewers ask of the audit log, and get from it."""

import re
from datetime import UTC, date, datetime, time
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from skillcell.contract.strict import Strict

Moment = Annotated[datetime, AfterValidator(lambda at: at if at.tzinfo else at.replace(tzinfo=UTC))]
_Text = Annotated[str | None, Field(max_length=300)]


def _end_of_day(value: object) -> object:
    is_day = isinstance(value, str) and re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", value)
    return datetime.combine(date.fromisoformat(str(value)), time.max) if is_day else value


class Filter(Strict):
    """An event must meet all that is given."""

    since: Moment | None = Field(None, description="UTC, unless it says otherwise.")
    until: Annotated[Moment, BeforeValidator(_end_of_day)] | None = Field(
        None, description="The first moment that is left out, or the last day that is not."
    )
    type: _Text = None
    agent: _Text = None
    skill: _Text = None
    domain: _Text = None
    outcome: _Text = None
    rule: _Text = None
    host: _Text = None
    trace_id: _Text = None
    call_id: _Text = None
    plan_id: _Text = None
    denied: bool = Field(False, description="Only what a rule, a signature or a token stopped.")


class Page(Filter):
    tenant: str | None = Field(None, max_length=64)
    after: int = Field(-1, ge=-1, le=2**62, description="Only a higher `seq`.")
    before: int = Field(2**62, ge=0, le=2**62, description="Only a lower `seq`.")
    limit: int | None = Field(None, ge=1, le=2**62)
    newest_first: bool = False
    follow: bool = Field(False, description="Keep sending new events, and an empty line while there are none.")
    format: Literal["jsonl", "csv", "ocsf"] = "jsonl"


class Proved(BaseModel):
    # A C2SP tlog-proof, whose `extra` is the entry.
    proof: str
    # The entry's `payload_sha256` is of the salt's bytes, then the payload's.
    salt: str | None = None
    payload: str | None = None


class Receipt(BaseModel):
    format: Literal[1] = 1
    call_id: str
    entries: list[Proved]
    # The checkpoints by which earlier keys vouch for the one that signed.
    handovers: list[str] = []
