"""What a canary's calls and its baseline's have shown, counted in Redis as each ends."""

import math
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Literal

import redis

from skillcell import limits
from skillcell.contract import Envelope

Side = Literal["canary", "baseline"]
# A canary's id, a call's side, and a hash of the call's conversation if it has one.
Arm = tuple[str, Side, str]
_ALLOW = """#!lua flags=allow-oom
if redis.call('EXISTS', ARGV[1]) == 1 then redis.call('HSET', ARGV[1], 'allowed', ARGV[2]) end
"""
_NOT_ITS_FAULT = ("cancelled", "queue_timeout", "skipped")
# How argparse, Click and the shells say that they were called wrongly.
_USAGE_ERROR = 2


@dataclass(frozen=True)
class Tally:
    successes: int = 0
    failures: int = 0
    # Calls whose failure the skill blamed on their arguments, once for each conversation.
    declined: int = 0
    # Of ln(1 + ms) over the successes, so that one stall does not decide.
    logs: float = 0.0
    squares: float = 0.0
    # Conversations that were declined as often as a canary may.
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


def key(canary_id: str) -> str:
    return f"sc:canary:{canary_id}"


def of(envelope: Envelope, script: bool) -> tuple[str, float]:
    """What a call counts as, if anything, and the log of its time."""
    error = envelope.error
    if error is None:
        return "successes", math.log1p(envelope.execution_time_ms)
    if not envelope.attempts or error.code in _NOT_ITS_FAULT:
        return "", 0
    callers_fault = error.kind == "correctable"
    if script and error.code == "skill_failed" and isinstance(envelope.data, dict):
        callers_fault = envelope.data.get("exit_code") == _USAGE_ERROR
    return "declined" if callers_fault else "failures", 0


class CanaryCounts:
    def __init__(self, connection: redis.Redis) -> None:
        self._redis, self._allow = connection, connection.register_script(_ALLOW)

    def read(self, canary_id: str) -> tuple[Tally, Tally]:
        """The canary's, and the baseline's."""
        fields = vars(Tally())
        names = [f"{side}:{field}" for side in ("canary", "baseline") for field in fields]
        stored: Any = self._redis.hmget(key(canary_id), names)
        numbers = [type(zero)(value or 0) for zero, value in zip(cycle(fields.values()), stored)]
        return Tally(*numbers[: len(fields)]), Tally(*numbers[len(fields) :])

    def accept_failures(self, canary_id: str, failures: int) -> None:
        """These have been judged, so the canary may be exposed again."""
        self._allow(args=[key(canary_id), failures + limits.CANARY_EXPOSURE])

    def forget(self, canary_id: str) -> None:
        self._redis.delete(key(canary_id))
