"""How the calls of a canary and of its baseline have ended. The scripts that admit and finish a call keep count.

A canary's hash in Redis has these fields, where SIDE is `canary` or `baseline`:
- `SIDE:NAME`, for each field of `Tally`.
- `SIDE` followed by the hash of a conversation: how often that side has declined it.
- `open`: the calls that are on the canary's side and have not ended.
- `allowed`: how many calls may be open on the canary or have failed on it, before it gets no more.
"""

import math
from dataclasses import dataclass, fields
from typing import Any, Literal

import redis

from skillcell import limits
from skillcell.contract import Envelope
from skillcell.core.queue.job import SkillJob
from skillcell.core.queue.scripts import CanaryResult, CanaryTerms
from skillcell.core.redis_store import keys
from skillcell.core.redis_store.lua import Script

# These say nothing about the release.
_NOT_COUNTED = ("cancelled", "queue_timeout", "skipped")


@dataclass(frozen=True)
class Tally:
    """The counts of one side of a canary."""

    successes: int = 0
    failures: int = 0
    # Calls whose failure the skill blamed on their arguments, counted once for each conversation.
    declined: int = 0
    # The sums of ln(1 + ms), and of its square, over the successes. With logarithms, one stall does not decide.
    logs: float = 0.0
    squares: float = 0.0
    # Conversations that were declined as often as a canary may decline one.
    stuck: int = 0

    @property
    def calls(self) -> int:
        return self.successes + self.failures + self.declined

    @property
    def failure_rate(self) -> float:
        return self.failures / max(self.calls, 1)

    @property
    def mean_log(self) -> float:
        return self.logs / max(self.successes, 1)

    @property
    def typical_ms(self) -> float:
        return math.expm1(self.mean_log)


def terms_of(job: SkillJob) -> CanaryTerms | None:
    if job.canary is None:
        return None
    return CanaryTerms(
        key=keys.canary(job.canary.canary_id),
        side=job.canary.side,
        conversation=job.canary.conversation,
        max_declines=limits.CANARY_DECLINES,
        max_exposure=limits.CANARY_EXPOSURE,
    )


def result_of(job: SkillJob, envelope: Envelope) -> CanaryResult | None:
    """How a call's end counts, or None if it does not."""
    if job.canary is None:
        return None
    counts_as: Literal["successes", "failures", "declined"]
    if envelope.error is None:
        counts_as, log_ms = "successes", math.log1p(envelope.execution_time_ms)
    elif not envelope.attempts or envelope.error.code in _NOT_COUNTED:
        return None
    elif job.traits.blames_caller(envelope):
        counts_as, log_ms = "declined", 0
    else:
        counts_as, log_ms = "failures", 0
    return CanaryResult(
        counts_as=counts_as, log_ms=log_ms, conversation=job.canary.conversation, max_declines=limits.CANARY_DECLINES
    )


@dataclass(kw_only=True)
class _Allow:
    key: str
    allowed: int


_ALLOW = Script[_Allow, None](
    "if redis.call('EXISTS', args.key) == 1 then redis.call('HSET', args.key, 'allowed', args.allowed) end",
    _Allow,
    None,
)


class CanaryCounts:
    """Reads a canary's counts for whoever judges it."""

    def __init__(self, connection: redis.Redis) -> None:
        self._redis = connection

    def read(self, canary_id: str) -> tuple[Tally, Tally]:
        """The canary's tally and the baseline's, as of one moment."""
        names = [f"{side}:{field.name}" for side in ("canary", "baseline") for field in fields(Tally)]
        values: Any = self._redis.hmget(keys.canary(canary_id), names)
        stored = dict(zip(names, values, strict=True))

        def tally(side: str) -> Tally:
            number_types: dict[str, Any] = {field.name: field.type for field in fields(Tally)}
            return Tally(**{name: number(stored[f"{side}:{name}"] or 0) for name, number in number_types.items()})

        return tally("canary"), tally("baseline")

    def accept_failures(self, canary_id: str, failures: int) -> None:
        """Let the canary have calls again, since this many failures were judged and did not roll it back."""
        _ALLOW.run(self._redis, _Allow(key=keys.canary(canary_id), allowed=failures + limits.CANARY_EXPOSURE))

    def forget(self, canary_id: str) -> None:
        self._redis.delete(keys.canary(canary_id))
