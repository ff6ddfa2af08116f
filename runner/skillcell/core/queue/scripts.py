"""The arguments and replies of the queue's Lua scripts, whose sources are in `lua/`."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator

from skillcell.core.files.large_values import REFERENCES_LUA
from skillcell.core.ledger.position import POSITION_LUA
from skillcell.core.redis_store.lua import NoArguments, Script

# Redis answers with bytes, which pydantic does not compare with a literal.
_Decoded = BeforeValidator(bytes.decode)


def _source(name: str) -> str:
    folder = files("skillcell.core.queue") / "lua"

    def read(part: str) -> str:
        return (folder / f"{part}.lua").read_text("utf-8")

    return "\n".join([POSITION_LUA, read("common"), REFERENCES_LUA, read("memory"), read("feed"), read(name)])


@dataclass(kw_only=True)
class Quota:
    """The limits on one tenant's or one agent's calls. A concurrency of 0 means no limit."""

    rate_per_s: float
    backlog: int
    concurrency: int


@dataclass(kw_only=True)
class LogBudget:
    """How fast a tenant's calls may add to the audit log, and how far ahead of that they may get."""

    bytes_per_ms: float
    burst_bytes: float


@dataclass(kw_only=True)
class CanaryTerms:
    """The canary that a call is counted for, and how far callers may be exposed to it."""

    key: str
    side: str
    # A hash of the call's conversation, or nothing.
    conversation: str
    max_declines: int
    max_exposure: int


@dataclass(kw_only=True)
class Breaker:
    """The circuit breaker of one agent and release."""

    key: str
    crashes_to_open: int
    pause_ms: int


@dataclass(kw_only=True)
class Admit:
    """Accept a call, unless the ledger has grown past `cursor` or a limit refuses it."""

    cursor: str
    call_id: str
    tenant: str
    agent: str
    # A plan has no skill.
    skill: str | None = None
    job: bytes
    # Either may be a reference to a large value, so their full sizes come with them.
    input: bytes
    input_bytes: int
    event: bytes
    event_bytes: int
    # The memory limit of the cell that it needs.
    memory_mb: int
    # Only its quotas are checked, and its event is written.
    dry_run: bool
    # The channel on which its end is announced.
    watcher: str
    deadline_ms: int
    needs_approval: bool
    # Set if a dispatcher runs it: what it counts for against its tenant's open steps.
    plan_steps: int | None
    idempotency_key: str | None = None
    idempotency_s: int = 0
    # Set if the cache has answered it. It then ends in the same write.
    cached_envelope: bytes | None = None
    finished_event: bytes | None = None
    keep_result_s: int
    canary: CanaryTerms | None = None
    breaker: Breaker | None = None
    tenant_quota: Quota
    agent_quota: Quota
    weight: float
    skill_concurrency: int
    max_backlog_bytes: int
    max_open_steps: int
    free_redis_bytes: int
    log_budget: LogBudget
    log_bytes: int
    # The part of its tenant's backlog, steps, memory and log budget that one agent may use.
    agent_share: float


Verdict = Literal[
    "accepted",
    "stale",
    "repeat",
    # The rest are refusals, named for their rule.
    "canary",
    "breaker",
    "tenant-rate",
    "tenant-backlog",
    "tenant-plans",
    "tenant-memory",
    "tenant-log",
    "agent-rate",
    "agent-backlog",
    "agent-plans",
    "agent-memory",
    "agent-log",
]


class Admitted(NamedTuple):
    """The reply to `Admit`."""

    verdict: Annotated[Verdict, _Decoded]
    retry_after_ms: int | None
    # For a repeat: the call that first used the idempotency key.
    first_call_id: bytes | None


@dataclass(kw_only=True)
class Note:
    """Append an audit event, if there is one, unless the ledger has grown past `cursor`."""

    cursor: str
    event: bytes | None


@dataclass(kw_only=True)
class Record:
    """Append an event of a running call, and count it against its tenant's memory and log budget."""

    tenant: str
    agent: str
    event: bytes
    log_bytes: int


@dataclass(kw_only=True)
class Fetch:
    """Read a call's record. With a `watcher`, its end is also announced on that channel."""

    call_id: str
    watcher: str | None


class Fetched(NamedTuple):
    """The reply to `Fetch`. Every part is None if there is no such call."""

    state: bytes | None
    job: bytes | None
    envelope: bytes | None
    attempts: int | None
    # For a plan: only an approver can move it on.
    blocked_on_approval: bool


@dataclass(kw_only=True)
class TakeLease:
    """Lease a call that was fed to the queue, under a new fence."""

    call_id: str
    fence: str
    lease_ms: int


class Claimed(NamedTuple):
    """A call that is now leased. Its encrypted parts are None only if someone has tampered with the record."""

    job: bytes | None
    input: bytes | None
    approval: bytes | None
    attempts: int
    ledger_cursor: str
    now_ms: int
    worked_ms: int


@dataclass(kw_only=True)
class Mark:
    """Record whether the skill may have its input, and renew the lease."""

    call_id: str
    fence: str
    started: bool
    # Counts up within a lease, so that a mark that arrives late cannot undo a newer one.
    sequence: int
    lease_ms: int


@dataclass(kw_only=True)
class Renew:
    """Renew leases. The reply is the fences whose calls are cancelled, or are no longer theirs."""

    # Each is a call id and its fence.
    leases: list[tuple[str, str]]
    lease_ms: int


# Effect on the circuit breaker: reset it, count a crash, or none.
BreakerEffect = Literal["reset", "crashed"] | None


@dataclass(kw_only=True)
class CanaryResult:
    """How a call's end counts for its side of a canary."""

    counts_as: Literal["successes", "failures", "declined"]
    log_ms: float
    conversation: str
    max_declines: int


@dataclass(kw_only=True)
class Finish:
    """End a call, if `fence` is still its fence."""

    call_id: str
    fence: str
    envelope: bytes | None
    event: bytes
    keep_result_s: int
    # The full size of `event`, if that is a reference to a large value.
    event_bytes: int | None = None
    log_bytes: int = 0
    printed_event: bytes | None = None
    breaker: Breaker | None = None
    breaker_effect: BreakerEffect = None
    cache_key: str | None = None
    cache_value: bytes | None = None
    cache_ms: int = 0
    canary: CanaryResult | None = None


@dataclass(kw_only=True)
class Retry:
    """Give a call's lease back, and queue it again after a delay."""

    call_id: str
    fence: str
    delay_ms: int
    counts_as_attempt: bool


class Taken(NamedTuple):
    """A call that was taken from wherever it was, under the taker's fence."""

    call_id: bytes
    job: bytes | None
    attempts: int
    now_ms: int
    worked_ms: int
    started: bool
    cancelled: bool
    overdue: bool
    approved: bool


@dataclass(kw_only=True)
class Stop:
    """Cancel or reject a call. If nobody else will end it, the reply takes it under `fence`."""

    call_id: str
    fence: str
    lease_ms: int
    event: bytes | None


@dataclass(kw_only=True)
class Approve:
    """Move a call that waits for an approver into its backlog."""

    call_id: str
    approval: bytes
    deadline_ms: int
    event: bytes


@dataclass(kw_only=True)
class Reap:
    """Take the calls whose deadline or lease has run out, and queue those whose delay has."""

    fence: str
    lease_ms: int
    # Only a lease that ran out before this time is taken.
    expired_by_ms: int
    # Ids that RQ delivered a while ago, and that nobody has claimed.
    unclaimed: list[bytes]
    most_overdue: int


class Reaped(NamedTuple):
    """The reply to `Reap`."""

    taken: list[Taken]
    # The ids that RQ has delivered, and that are not claimed yet.
    delivered: list[bytes]
    now_ms: int


@dataclass(kw_only=True)
class SaveProgress:
    """Store how some of a plan's steps stand, and renew its lease."""

    call_id: str
    fence: str
    lease_ms: int
    blocked_on_approval: bool
    # The fields of the record, and in the same order their values.
    fields: list[str]
    values: list[bytes]


@dataclass(kw_only=True)
class Announce:
    """Set a worker's capacity, and work out the sum over all live workers. With no slots it is taken out."""

    worker_id: str
    slots: int
    memory_mb: int
    reserved_slots: int
    reserved_memory_mb: int
    newcomer_mb: int
    valid_ms: int


@dataclass(kw_only=True)
class StreamEntry:
    """An event's place in the stream, and the tenant against whose memory it counts, if any."""

    position: str
    owner: str
    held_bytes: int


@dataclass(kw_only=True)
class RemoveAppended:
    """Take events that are now in the log out of the stream."""

    events: list[StreamEntry]
    # The references to large values among them.
    references: list[bytes]


LeaseStatus = Literal["ours", "cancelled", "lost"]

# Only `admit` is refused when Redis is full. The others move accepted calls on, and so make room.
ADMIT = Script[Admit, Admitted](_source("admit"), Admit, Admitted, refused_when_full=True)
NOTE = Script[Note, bool](_source("note"), Note, bool)
RECORD = Script[Record, bool](_source("record"), Record, bool, refused_when_full=True)
FETCH = Script[Fetch, Fetched](_source("fetch"), Fetch, Fetched)
DELIVER = Script[NoArguments, bytes | None](_source("deliver"), NoArguments, bytes | None)
CLAIM = Script[TakeLease, Claimed | None](_source("claim"), TakeLease, Claimed | None)
MARK = Script[Mark, bool](_source("mark"), Mark, bool)
RENEW = Script[Renew, list[str]](_source("renew"), Renew, list[str])
FINISH = Script[Finish, bool](_source("finish"), Finish, bool)
RETRY = Script[Retry, bool](_source("retry"), Retry, bool)
CANCEL = Script[Stop, Taken | None](_source("cancel"), Stop, Taken | None)
APPROVE = Script[Approve, bool](_source("approve"), Approve, bool)
REJECT = Script[Stop, Taken | None](_source("reject"), Stop, Taken | None)
REAP = Script[Reap, Reaped](_source("reap"), Reap, Reaped)
ANNOUNCE = Script[Announce, bool](_source("announce"), Announce, bool)
REMOVE_APPENDED = Script[RemoveAppended, bool](_source("appended"), RemoveAppended, bool)
SAVE_PROGRESS = Script[SaveProgress, LeaseStatus](_source("progress"), SaveProgress, Annotated[LeaseStatus, _Decoded])
