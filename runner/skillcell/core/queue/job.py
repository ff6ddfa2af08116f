"""A job is what the dispatcher authorised. It is stored encrypted, so a worker can tell it from a forgery."""

import hashlib
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from skillcell.contract import Envelope, Error, Status, kinds
from skillcell.contract.admin import ImageRef
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events import stream
from skillcell.core.events.types import CallFinished, Details, Subject
from skillcell.core.files.records import StoredFile

# Not validated again, because a release keeps its name even if the rules for new names become stricter.
_image_ref = lru_cache(4096)(ImageRef.model_construct)


class Hold(BaseModel):
    """Why a call waits for an approver, until when, and how long it may queue once approved."""

    rule: str
    reason: str
    until_ms: int
    queue_ms: int


class CanaryAssignment(NamedTuple):
    """The canary that a call is counted for, and the side of it that the call went to."""

    canary_id: str
    side: Literal["canary", "baseline"]
    # A hash of the call's conversation, if it has one.
    conversation: str


class Job(BaseModel):
    """What the call of a skill and a plan have in common."""

    # An alias is the name under which a field is stored.
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: Literal[1] = 1
    call_id: str
    tenant: str
    agent: str
    # Who sent it: the agent, or an admin in its name.
    actor: str
    # Whether it is safe to run twice.
    idempotent: bool = False
    # The version of the ledger that authorised it.
    ledger_version: int = Field(alias="trust")
    # By Redis's clock. They are encrypted with the job, so one that is put back after its deadline is refused.
    accepted_ms: int
    deadline_ms: int
    # How long its result stays in Redis.
    hot_s: int
    trace_id: str | None = None
    traceparent: str | None = None
    # The plan that it is a step of.
    plan_id: str | None = None
    approval: Hold | None = None
    # With an idempotency key: the fingerprint of the request.
    request_hash: str | None = Field(None, alias="request")
    warnings: list[str] = Field(default_factory=list)

    @property
    def title(self) -> str:
        """What a message calls it."""
        raise NotImplementedError

    @property
    def runs_on_dispatcher(self) -> bool:
        """Whether it is a set of steps, which a dispatcher runs in the place of a worker."""
        raise NotImplementedError

    def _release_fields(self) -> dict[str, Any]:
        """The fields of an envelope that name a release."""
        return {}

    def envelope(self, status: Status, summary: str, **fields: Any) -> Envelope:
        fields["warnings"] = self.warnings + fields.get("warnings", [])
        return Envelope(call_id=self.call_id, status=status, result_summary=summary, **self._release_fields(), **fields)

    def failure(self, error: Error, **fields: Any) -> Envelope:
        return self.envelope("error", error.message, error=error, **fields)

    def _subject(self) -> Subject:
        return Subject(
            call_id=self.call_id, actor=self.actor, agent=self.agent, trace_id=self.trace_id, plan_id=self.plan_id
        )

    def event(self, cipher: Cipher, details: Details, payload: bytes = b"") -> bytes:
        """An encrypted audit event about this job."""
        subject = self._subject()
        if details.type.endswith(".accepted"):
            subject["trust"] = self.ledger_version
        return stream.encrypt(cipher, self.tenant, details, payload, **subject)

    def finished_event(self, cipher: Cipher, envelope: Envelope, body: bytes, ended_ms: int, worked_ms: int) -> bytes:
        """`body` is the envelope as JSON."""
        details = CallFinished(
            traceparent=self.traceparent,
            outcome=envelope.error.code if envelope.error else "success",
            rule=envelope.error.rule if envelope.error else None,
            attempts=envelope.attempts,
            execution_time_ms=envelope.execution_time_ms,
            latency_ms=max(ended_ms - self.accepted_ms, 0),
            worker_ms=0 if self.runs_on_dispatcher else worked_ms,
            cached=envelope.cached or None,
            request_hash=self.request_hash,
            ended_ms=ended_ms,
        )
        return self.event(cipher, details, body)

    # Each part of a record is encrypted for its own purpose and call id, so none can stand in for another.

    def encrypt(self, cipher: Cipher) -> bytes:
        return cipher.encrypt(self.model_dump_json().encode(), f"job {self.call_id}")

    def encrypt_input(self, cipher: Cipher, input: bytes) -> bytes:
        return cipher.encrypt(input, f"input {self.call_id}")

    def decrypt_input(self, cipher: Cipher, encrypted: bytes | None) -> bytes:
        return cipher.decrypt(encrypted, f"input {self.call_id}")

    def encrypt_envelope(self, cipher: Cipher, body: bytes) -> bytes:
        return cipher.encrypt(body, f"envelope {self.call_id}")

    def decrypt_envelope(self, cipher: Cipher, encrypted: bytes | None) -> bytes:
        return cipher.decrypt(encrypted, f"envelope {self.call_id}")


class SkillJob(Job):
    """The call of one release of a skill."""

    kind: kinds.KindName
    skill: str
    version: str
    digest: str
    domain: str
    # For a skill with a cache: the Redis key of its result, and for how long that is kept.
    cache: str = ""
    cache_ms: int = 0
    canary: CanaryAssignment | None = None
    # Set for a candidate: what its publisher wants done.
    trial: Literal["describe", "run"] | None = None
    files: dict[str, StoredFile] = Field(default_factory=dict)

    @property
    def title(self) -> str:
        return self.skill

    @property
    def traits(self) -> kinds.SkillKind:
        return kinds.named(self.kind)

    @property
    def runs_on_dispatcher(self) -> bool:
        return self.traits.runs_steps

    @property
    def ref(self) -> ImageRef:
        return _image_ref(tenant=self.tenant, name=self.skill, version=self.version, digest=self.digest)

    def _release_fields(self) -> dict[str, Any]:
        return {"skill": self.skill, "version": self.version, "digest": self.digest}

    def _subject(self) -> Subject:
        return super()._subject() | Subject(
            skill=self.skill,
            version=self.version,
            digest=self.digest,
            domain=self.domain,
            trial=self.trial,
            composite=self.runs_on_dispatcher or None,
            canary=self.canary.side if self.canary else None,
        )

    def _approval_purpose(self, input: bytes) -> str:
        # The input holds the arguments, the context and the files' hashes, so an approval covers all of them.
        return f"approval {self.call_id} {self.digest} {hashlib.sha256(input).hexdigest()}"

    def encrypt_approval(self, cipher: Cipher, input: bytes, deadline_ms: int) -> bytes:
        return cipher.encrypt(b"%d" % deadline_ms, self._approval_purpose(input))

    def approved_deadline_ms(self, cipher: Cipher, input: bytes, approval: bytes | None) -> int:
        """The time by which the approved call must start. Raises `ForgedError` if nobody approved this very call."""
        return int(cipher.decrypt(approval, self._approval_purpose(input)))


class PlanJob(Job):
    """A plan that an agent sent. It names no release: each of its steps is a `SkillJob` of its own."""

    kind: Literal["plan"] = "plan"

    @property
    def title(self) -> str:
        return "The plan"

    @property
    def runs_on_dispatcher(self) -> bool:
        return True

    def event(self, cipher: Cipher, details: Details, payload: bytes = b"") -> bytes:
        return super().event(cipher, replace(details, type=details.type.replace("call.", "plan.")), payload)


_STORED_JOB: TypeAdapter[Job] = TypeAdapter(Annotated[SkillJob | PlanJob, Field(discriminator="kind")])


def decrypt_job(cipher: Cipher, call_id: str, encrypted: bytes | None) -> Job:
    return _STORED_JOB.validate_json(cipher.decrypt(encrypted, f"job {call_id}"))
