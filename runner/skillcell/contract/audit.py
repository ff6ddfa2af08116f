"""What reviewers ask of the audit log, and get from it."""

import re
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal, NotRequired

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, with_config

# Before Python 3.12, pydantic accepts only this one.
from typing_extensions import TypedDict

from skillcell.contract.strict import Strict


def _assume_utc(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_assume_utc)]
_Text = Annotated[str | None, Field(max_length=300)]


def _end_of_day(value: object) -> object:
    """A period that ends with a bare date includes that whole day."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", value):
        return datetime.combine(date.fromisoformat(value), time.max)
    return value


class Filter(Strict):
    """Selects audit events. An event must match every field that is given."""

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


class EventQuery(Filter):
    """A filter, the part of the log to search, and the format of the answer."""

    tenant: str | None = Field(None, max_length=64)
    after: int = Field(-1, ge=-1, le=2**62, description="Only a higher `seq`.")
    before: int = Field(2**62, ge=0, le=2**62, description="Only a lower `seq`.")
    limit: int | None = Field(None, ge=1, le=2**62)
    newest_first: bool = False
    follow: bool = Field(False, description="Keep sending new events, and an empty line while there are none.")
    format: Literal["jsonl", "csv", "ocsf"] = "jsonl"


@with_config(ConfigDict(extra="allow"))
class LoggedEvent(TypedDict):
    """An entry of the audit log. Its other fields depend on its `type`."""

    seq: int
    id: str
    time: str
    tenant: str
    type: str
    payload_sha256: NotRequired[str]


@with_config(ConfigDict(extra="allow"))
class CallEvent(LoggedEvent):
    """An event of a call, with its payload, or a flag that says why the payload is missing."""

    payload: NotRequired[Any]
    erased: NotRequired[bool]
    # What is stored does not match `payload_sha256`.
    altered: NotRequired[bool]


class CallEvents(BaseModel):
    """The events of one call, oldest first."""

    events: list[CallEvent]


@with_config(ConfigDict(extra="allow"))
class OcsfEvent(TypedDict):
    """An entry of the audit log as OCSF 1.1.0 API Activity. That standard defines the other fields."""

    class_uid: Literal[6003]
    activity_id: int
    time: int


class ExportHeader(TypedDict):
    """The first line of an export: the log's name, and its keys from the oldest to the current one."""

    format: Literal[1]
    log: str
    keys: list[str]


class ExportCheckpoint(TypedDict):
    """A line of an export: a signed checkpoint, and in base64 the hashes of the entries since the previous one."""

    checkpoint: str
    leaves: str


class AuditKey(BaseModel):
    """The public key that verifies a tenant's checkpoints."""

    key: str


class ProvedCheckpoint(BaseModel):
    """A log's newest checkpoint, with the proof that it extends an earlier one."""

    checkpoint: str
    consistency: list[str] = Field(description="The hashes of an RFC 9162 consistency proof, in base64.")
    handovers: list[str] = Field(description="The checkpoints by which earlier keys vouch for the one that signed.")


class Proved(BaseModel):
    """One entry of a receipt: the proof that it is in the log, and its payload if that was asked for."""

    # A C2SP tlog-proof, whose `extra` is the entry.
    proof: str
    # The entry's `payload_sha256` is the hash of the salt's bytes followed by the payload's.
    salt: str | None = None
    payload: str | None = None


class Receipt(BaseModel):
    """Proves, without the dispatcher, that a call's events are in its tenant's signed log."""

    format: Literal[1] = 1
    call_id: str
    entries: list[Proved]
    # The checkpoints by which earlier keys vouch for the one that signed.
    handovers: list[str] = []
