"""What the dispatcher authorised. It is sealed, so a worker can tell it from a forgery."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from skillcell.contract import Envelope, Error, Status
from skillcell.contract.admin import ImageRef
from skillcell.contract.manifest import SkillKind
from skillcell.files.records import Stored
from skillcell.signing.box import Box
from skillcell.store import events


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
    kind: SkillKind
    idempotent: bool
    # The version of the trust data that authorised it.
    trust: int
    # By Redis's clock. A job that is replayed later is refused.
    deadline_ms: int
    retention_s: int
    # Set for a candidate: what its publisher wants done.
    trial: Literal["describe", "run"] | None = None
    files: dict[str, Stored] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)

    @property
    def ref(self) -> ImageRef:
        return ImageRef(tenant=self.tenant, name=self.skill, version=self.version, digest=self.digest)

    def seal(self, box: Box) -> bytes:
        return box.seal(self.model_dump_json().encode(), f"job {self.call_id}")

    @classmethod
    def unseal(cls, box: Box, call_id: str, sealed: bytes | None) -> "Job":
        return cls.model_validate_json(box.open(sealed, f"job {call_id}"))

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

    def event(self, box: Box, type: str, payload: bytes = b"", **facts: object) -> bytes:
        return events.seal(
            box,
            self.tenant,
            type,
            payload,
            call_id=self.call_id,
            actor=self.actor,
            agent=self.agent,
            skill=self.skill,
            version=self.version,
            digest=self.digest,
            domain=self.domain,
            trial=self.trial,
            **facts,
        )
