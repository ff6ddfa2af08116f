"""Whether a canary has shown enough to be promoted or rolled back."""

import math
from typing import Literal

from skillcell.calls.evidence import Tally
from skillcell.contract.releases import CanaryRequest

Verdict = Literal["promote", "roll_back", "wait"]

# Standard errors. The evidence is looked at many times, so one look must be very sure.
_SURE = 3.3
_LEAST_FAILURES, _LEAST_CALLS = 5, 20
_TOLERANCE = 0.01
# A difference below this is noise, whatever the ratio.
_NOTICEABLE_MS = 20


def judge(terms: CanaryRequest, new: Tally, old: Tally) -> tuple[Verdict, str]:
    failed = f"{new.failures} of {new.calls} calls failed, against {old.failures} of {old.calls}"
    took = f"a call typically took {new.typical_ms:.0f} ms, against {old.typical_ms:.0f}"
    if new.failures >= _LEAST_FAILURES and old.calls:
        pooled = (new.failures + old.failures) / (new.calls + old.calls)
        error = math.sqrt(pooled * (1 - pooled) * (1 / new.calls + 1 / old.calls))
        if new.failure_rate - old.failure_rate > _SURE * error:
            return "roll_back", failed
    allowed_ms = max(old.typical_ms * terms.max_slowdown, old.typical_ms + _NOTICEABLE_MS)
    # A baseline that only ever fails has no time to compare with.
    excess = new.mean_log - math.log1p(allowed_ms) if old.successes else 0
    if min(new.successes, old.successes) >= _LEAST_CALLS and excess > _SURE * math.sqrt(_noise(new) + _noise(old)):
        return "roll_back", took
    enough = new.successes >= terms.min_calls and old.calls >= _LEAST_CALLS
    if enough and excess <= 0 and new.failure_rate <= old.failure_rate + _TOLERANCE:
        return "promote", f"{failed}; {took}"
    return "wait", f"{failed}; {took}"


def _noise(tally: Tally) -> float:
    """The variance of its mean."""
    return max(tally.squares / tally.successes - tally.mean_log**2, 0) / tally.successes
