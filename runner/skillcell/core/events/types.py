"""The types of audit events. Field names are a stored format: add to them, but never rename one.

An event is a header, its `Subject`, and the fields of one `Details` class. A field that is None is left out.

To add a type:
1. Add a `Details` class here, and list its type in docs/audit.md.
2. Write it with a `Mutation` if it goes with a change of the ledger, with `Job.event` if it goes with a change of a
   call's record, and otherwise with `EventWriter.record`.
3. In `dispatcher/audit`, the last word of its type picks its OCSF activity (`formats.py`), and `index.is_denial` says
   whether it counts as a denial.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Required, TypedDict

from skillcell.contract.releases import Stage


class Subject(TypedDict, total=False):
    """Who acted, and on which call and release. Any type of event may have these."""

    actor: str | None
    token_id: str | None
    agent: str | None
    call_id: str | None
    plan_id: str | None
    trace_id: str | None
    skill: str | None
    version: str | None
    digest: str | None
    domain: str | None
    # Set for a candidate's call.
    trial: str | None
    composite: bool | None
    # The side of a canary that the call went to.
    canary: str | None
    # The version of the ledger that authorised a call, or that an admin's change made.
    trust: int | None


class Event(TypedDict, total=False):
    """An event as it is read back, with the fields that Skillcell's own reports use."""

    id: Required[str]
    time: Required[str]
    tenant: Required[str]
    type: Required[str]
    # Its place in its tenant's log, once it is there.
    seq: int
    payload_sha256: str
    actor: str
    agent: str
    call_id: str
    plan_id: str
    trace_id: str
    traceparent: str
    skill: str
    version: str
    digest: str
    trial: str
    composite: bool
    outcome: str
    rule: str
    count: int
    attempts: int
    execution_time_ms: int
    latency_ms: int
    worker_ms: int
    ended_ms: int
    request_hash: str
    approver: str
    host: str
    secrets: list[str]


@dataclass(frozen=True, kw_only=True)
class Details:
    """The part of an event that depends on its type."""

    type: str


# Calls. For a plan, each of these types starts with `plan.` instead of `call.`.


@dataclass(frozen=True, kw_only=True)
class CallAccepted(Details):
    """A call was admitted, or passed its checks as a dry run. The payload is its input, without secrets."""

    type: Literal["call.accepted", "call.dry_run"] = "call.accepted"
    # The rule that allowed it, and the key that signed its release.
    rule: str | None = None
    signer: str | None = None
    # For a plan: how many steps it has.
    steps: int | None = None


@dataclass(frozen=True, kw_only=True)
class CallRefused(Details):
    """A call was not admitted. A step that is `deferred` will be sent again. The payload is the envelope."""

    type: Literal["call.refused", "call.deferred", "plan.refused"]
    outcome: str
    rule: str | None
    # Set if the event stands for so many refusals. It then has no call id and no payload.
    count: int | None = None


@dataclass(frozen=True, kw_only=True)
class CallFinished(Details):
    """The one end of an accepted call. The payload is its envelope."""

    type: Literal["call.finished"] = "call.finished"
    traceparent: str | None
    outcome: str
    rule: str | None
    attempts: int
    execution_time_ms: int
    latency_ms: int
    worker_ms: int
    cached: bool | None
    request_hash: str | None
    # By Redis's clock, whereas the event's own `time` is by the clock of the service that wrote it.
    ended_ms: int


@dataclass(frozen=True, kw_only=True)
class CallNoted(Details):
    """A call was sent again with its idempotency key, was asked to stop, or printed the text in the payload."""

    type: Literal["call.repeated", "call.cancel_requested", "call.printed"]


@dataclass(frozen=True, kw_only=True)
class CallDecided(Details):
    """An approver decided on a held call. The payload is their reason, as plain text."""

    type: Literal["call.approved", "call.rejected"]
    approver: str
    token_id: str
    rule: str


@dataclass(frozen=True, kw_only=True)
class EgressAllowed(Details):
    """A skill was let through to a host."""

    type: Literal["egress.allowed"] = "egress.allowed"
    host: str
    addresses: list[str]
    # The names of the secrets that the proxy may fill in on this connection.
    secrets: list[str] | None


@dataclass(frozen=True, kw_only=True)
class EgressDenied(Details):
    """A rule stopped a skill's connection."""

    type: Literal["egress.denied"] = "egress.denied"
    host: str | None
    rule: str


# What agents do beside calls.


@dataclass(frozen=True, kw_only=True)
class Searched(Details):
    """An agent searched for a skill. The payload is its query."""

    type: Literal["search"] = "search"
    method: str
    verdict: str
    offset: int | None
    candidates: list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class ModelChose(Details):
    """An agent reported what its model chose after a search."""

    type: Literal["model.chose"] = "model.chose"
    model: str
    attempt: int
    action: str
    skills: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class SkillRead(Details):
    """An agent read a skill's instructions, or the bundled file at `path`."""

    type: Literal["skill.read"] = "skill.read"
    path: str | None = None


@dataclass(frozen=True, kw_only=True)
class FileTransferred(Details):
    """An agent uploaded or downloaded a file."""

    type: Literal["file.uploaded", "file.downloaded"]
    file: str
    size: int | None = None
    sha256: str | None = None


# Changes to the ledger.


@dataclass(frozen=True, kw_only=True)
class PolicyApplied(Details):
    """A tenant's policy was replaced. The payload is the new one."""

    type: Literal["policy.applied"] = "policy.applied"


@dataclass(frozen=True, kw_only=True)
class TokenChanged(Details):
    """A token was made or revoked. `token` is its id, never its secret."""

    type: Literal["token.created", "token.revoked"]
    token: str
    holder: str
    expires_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class KeyChanged(Details):
    """A publisher's key was trusted or revoked."""

    type: Literal["key.trusted", "key.revoked"]
    key: str
    domains: tuple[str, ...] | None


@dataclass(frozen=True, kw_only=True)
class SecretChanged(Details):
    """A secret was set or deleted. `secret` is its name, never its value."""

    type: Literal["secret.created", "secret.rotated", "secret.deleted"]
    domain: str
    secret: str
    hosts: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class BaseApproved(Details):
    """The operator approved a base image."""

    type: Literal["base.approved"] = "base.approved"
    base: str
    digest: str


ReleaseEventType = Literal[
    "release.published",
    "release.installed",
    "release.signed",
    "release.moved",
    "release.promoted",
    "release.restored",
    "release.rolled_back",
    "release.deprecated",
    "release.disabled",
    "release.revoked",
]


@dataclass(frozen=True, kw_only=True)
class ReleaseChanged(Details):
    """A release was added, signed by another key, or moved to another stage."""

    type: ReleaseEventType
    skill: str
    digest: str
    signer: str
    origin: str | None
    version: str
    domain: str
    plugin: str | None
    permissions: dict[str, Any]
    stage: Stage | None = None
    # For a move: the stage that it left, and why.
    was: Stage | None = None
    reason: str | None = None
    # For a new release: the wider permissions that its admin accepted, and the changes that they vouched for.
    accepted: list[str] | None = None
    assumed: list[str] | None = None


CanaryEventType = Literal["canary.started", "canary.promoted", "canary.rolled_back", "canary.overtaken"]


@dataclass(frozen=True, kw_only=True)
class CanaryChanged(Details):
    """A canary began or ended."""

    type: CanaryEventType
    skill: str
    version: str
    baseline: str
    percent: float
    min_calls: int
    max_slowdown: float
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class OfferChanged(Details):
    """A tenant offered a release to others, or withdrew the offer."""

    type: Literal["offer.made", "offer.withdrawn"]
    skill: str
    version: str
    to: tuple[str, ...] | str | None


TenantEventType = Literal["tenant.suspended", "tenant.resumed", "tenant.removed"]


@dataclass(frozen=True, kw_only=True)
class TenantChanged(Details):
    """The operator changed a tenant's status."""

    type: TenantEventType


@dataclass(frozen=True, kw_only=True)
class TenantPurged(Details):
    """A removed tenant's data was deleted. `checkpoint` proves what the export of its log must hold."""

    type: Literal["tenant.purged"] = "tenant.purged"
    removed: str
    checkpoint: str


# Other requests, and the log itself.


@dataclass(frozen=True, kw_only=True)
class RequestRefused(Details):
    """A request other than a call or a plan was refused. The payload is the error."""

    type: Literal["request.refused"] = "request.refused"
    request: str | None
    outcome: str
    rule: str | None
    # Set if the event stands for so many refusals. It then has no request and no payload.
    count: int | None = None


@dataclass(frozen=True, kw_only=True)
class RegistryAccessed(Details):
    """An admin got a registry token that can push, or one for less than they asked."""

    type: Literal["registry.access"] = "registry.access"
    granted: str
    asked: str | None


@dataclass(frozen=True, kw_only=True)
class ConsoleSessionChanged(Details):
    """Someone signed in to the console, or out of it."""

    type: Literal["console.signed_in", "console.signed_out"]
    session: str


@dataclass(frozen=True, kw_only=True)
class AuditRead(Details):
    """An auditor read something, or an admin read payloads."""

    type: Literal["audit.read"] = "audit.read"
    request: str


@dataclass(frozen=True, kw_only=True)
class AuditErased(Details):
    """Payloads were erased: those that match an admin's `filter`, or a number of them past the retention."""

    type: Literal["audit.erased"] = "audit.erased"
    filter: dict[str, Any] | None = None
    retention_days: float | None = None
    payloads: int | None = None


@dataclass(frozen=True, kw_only=True)
class AuditKeyRotated(Details):
    """The log's checkpoints are signed by `key` from here on."""

    type: Literal["audit.key_rotated"] = "audit.key_rotated"
    key: str


@dataclass(frozen=True, kw_only=True)
class ForgeryFound(Details):
    """Redis held a job, an event or a ledger entry that no service of this installation wrote."""

    type: Literal["security.forged_job", "security.forged_event", "security.forged_trust"]
    # For a ledger entry: its index in the list.
    position: int | None = None
