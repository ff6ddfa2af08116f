"""A step as a running plan holds it: as JSON, which is several times smaller than what it parses to."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from skillcell.contract import Envelope, SkillcellError, Status
from skillcell.core.schema import references
from skillcell.dispatcher.plans.program import PinnedStep


@dataclass(frozen=True, slots=True)
class StepState:
    """How a step stands."""

    status: Status
    # Of its envelope.
    size: int
    # None if the step's own call has the envelope.
    body: bytes | None

    @property
    def final(self) -> bool:
        return self.status in ("success", "error")


@dataclass(frozen=True, slots=True, kw_only=True)
class StepCall:
    """The call that a step is, or will be."""

    call_id: str
    skill: str
    version: str | None

    @classmethod
    def of(cls, pinned: PinnedStep) -> "StepCall":
        return cls(call_id=pinned.call_id, skill=pinned.step.skill, version=pinned.step.version)

    def stand_in(self, status: Status, summary: str, **more: Any) -> bytes:
        """An envelope for a step whose call has not given one."""
        # While a canary runs, a step is pinned to `BASELINE || CANARY`.
        version = self.version.partition(" ")[0] if self.version else None
        fields = {"call_id": self.call_id, "skill": self.skill, "version": version}
        return to_json(Envelope(**fields, status=status, result_summary=summary, **more))

    def failed(self, why: SkillcellError) -> bytes:
        return self.stand_in("error", why.error.message, error=why.error)


@dataclass(frozen=True, slots=True, kw_only=True)
class CompactStep:
    """A `PinnedStep`, with all that can be large kept as JSON."""

    id: str
    call: StepCall
    needs: list[str]
    providers: dict[str, str]
    # Its `args`, `context` and `files`, with their references.
    template: bytes
    # How often it reads each step's result, or each given value.
    reads: Counter[str]

    @classmethod
    def of(cls, pinned: PinnedStep, roots: Collection[str]) -> "CompactStep":
        step = pinned.step
        template = {"args": step.args, "context": step.context, "files": step.files}
        reads = Counter(reference.root for _, reference in references.find(template, roots))
        reads.update(pinned.providers.values())
        return cls(
            id=step.id,
            call=StepCall.of(pinned),
            needs=pinned.needs,
            providers=pinned.providers,
            template=to_json(template),
            reads=reads,
        )
