"""What the dispatcher authorised. It is encrypted, so a worker can tell it from a forgery."""

import hashlib
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel, Field

from skillcell.contract import Envelope, Error, Status
from skillcell.contract.admin import ImageRef
from skillcell.contract.manifest import SkillKind
from skillcell.core import events
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.files.records import Stored
from skillcell.core.queue.canary_counts import Arm

_ref = lru_cache(4096)(ImageRef)


class Hold(BaseModel):
    """Why a call waits for an approver, until when, and how long it may queue once approved."""

    rule: str
    reason: str
    until_ms: int
    queue_ms: int


class Job(BaseModel):
    format: Literal[1] = 1
    call_id: str
    tenant: str
    agent: str
    # Who sent it: the agent, or an admin in its name.
    actor: str
    skill: str
    version: str
    digest: str
    domain: str
    kind: SkillKind | Literal["plan"]
    idempotent: bool
    # The version of the trust data that authorised it.
    trust: int
    # By Redis's clock. A job that is replayed later is refused.
    accepted_ms: int
    deadline_ms: int
    hot_s: int
    trace_id: str | None = None
    traceparent: str | None = None
    # The plan that it is a step of.
    plan_id: str | None = None
    approval: Hold | None = None
    # With an idempotency key: the fingerprint of the request.
    request: str | None = None
    # For a skill with a cache: the Redis key of its result, and for how long.
    cache: str = ""
    cache_ms: int = 0
    canary: Arm | None = None
    # Set for a candidate: what its publisher wants done.
    trial: Literal["describe", "run"] | None = None
    files: dict[str, Stored] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)

    @property
    def ref(self) -> ImageRef:
        return _ref(tenant=self.tenant, name=self.skill, version=self.version, digest=self.digest)

    @property
    def is_plan(self) -> bool:
        """A dispatcher runs it, not a worker."""
        return self.kind in ("plan", "composite")

    @property
    def breaker(self) -> str:
        """One for each agent, so that whatever one caller sends pauses the skill for nobody else."""
        return f"sc:breaker:{self.tenant}/{self.agent}/{self.digest}"

    def encrypt_envelope(self, cipher: Cipher, body: bytes) -> bytes:
        return cipher.encrypt(body, f"envelope {self.call_id}")

    def encrypt_input(self, cipher: Cipher, input: bytes) -> bytes:
        return cipher.encrypt(input, f"input {self.call_id}")

    def open_input(self, cipher: Cipher, encrypted: bytes | None) -> bytes:
        return cipher.decrypt(encrypted, f"input {self.call_id}")

    def _approval_purpose(self, input: bytes) -> str:
        # The input holds the arguments, the context and the files' hashes.
        return f"approval {self.call_id} {self.digest} {hashlib.sha256(input).hexdigest()}"

    def encrypt_approval(self, cipher: Cipher, input: bytes, until_ms: int) -> bytes:
        return cipher.encrypt(b"%d" % until_ms, self._approval_purpose(input))

    def approved_until_ms(self, cipher: Cipher, input: bytes, encrypted: bytes | None) -> int:
        return int(cipher.decrypt(encrypted, self._approval_purpose(input)))

    def encrypt(self, cipher: Cipher) -> bytes:
        return cipher.encrypt(self.model_dump_json().encode(), f"job {self.call_id}")

    @classmethod
    def decrypt(cls, cipher: Cipher, call_id: str, encrypted: bytes | None) -> "Job":
        return cls.model_validate_json(cipher.decrypt(encrypted, f"job {call_id}"))

    def envelope(self, status: Status, summary: str, **fields: Any) -> Envelope:
        fields["warnings"] = self.warnings + fields.get("warnings", [])
        return Envelope(
            call_id=self.call_id,
            skill=self.skill,
            version=self.version,
            digest=self.digest,
            status=status,
            result_summary=summary,
            **fields,
        )

    def failure(self, error: Error, **fields: Any) -> Envelope:
        return self.envelope("error", error.message, error=error, **fields)

    def event(self, cipher: Cipher, type: str, payload: bytes = b"", **facts: object) -> bytes:
        return events.encrypt(
            cipher,
            self.tenant,
            type.replace("call.", "plan.") if self.kind == "plan" else type,
            payload,
            call_id=self.call_id,
            actor=self.actor,
            agent=self.agent,
            skill=self.skill if self.digest else None,
            version=self.version or None,
            digest=self.digest or None,
            domain=self.domain or None,
            trial=self.trial,
            composite=self.kind == "composite" or None,
            trace_id=self.trace_id,
            plan_id=self.plan_id,
            canary=self.canary and self.canary[1],
            **facts,
        )

    def last_event(self, cipher: Cipher, envelope: Envelope, body: bytes, ended_ms: int, worked_ms: int = 0) -> bytes:
        return self.event(
            cipher,
            "call.finished",
            body,
            traceparent=self.traceparent,
            outcome=envelope.error.code if envelope.error else "success",
            rule=envelope.error and envelope.error.rule,
            attempts=envelope.attempts,
            execution_time_ms=envelope.execution_time_ms,
            latency_ms=max(ended_ms - self.accepted_ms, 0),
            worker_ms=0 if self.is_plan else worked_ms,
            cached=envelope.cached or None,
            request_hash=self.request,
            # By Redis's clock. The event's own time is by its writer's.
            ended_ms=ended_ms,
        )
