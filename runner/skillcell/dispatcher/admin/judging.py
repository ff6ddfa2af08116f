"""Whether a canary has shown enough to be promoted or rolled back."""

import math
from typing import Literal

from skillcell.contract.releases import CanaryRequest
from skillcell.core.queue.canary_counts import Tally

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
    if _surely_more(new.failures, new.calls, old.failures, old.calls):
        return "roll_back", failed
    # Callers' own mistakes reach both sides alike.
    ours, theirs = new.failures + new.declined, old.failures + old.declined
    if new.declined and _surely_more(ours, new.calls, theirs, old.calls):
        return "roll_back", f"it failed or turned down {ours} of {new.calls} calls, against {theirs} of {old.calls}"
    allowed_ms = max(old.typical_ms * terms.max_slowdown, old.typical_ms + _NOTICEABLE_MS)
    # A baseline that only ever fails has no time to compare with.
    excess = new.mean_log - math.log1p(allowed_ms) if old.successes else 0
    if min(new.successes, old.successes) >= _LEAST_CALLS and excess > _SURE * math.sqrt(_noise(new) + _noise(old)):
        return "roll_back", took
    # A few conversations cannot tell whose fault it is, so it is neither promoted nor rolled back.
    if new.stuck > old.stuck and new.stuck * old.calls > old.stuck * new.calls:
        return "wait", f"{failed}; it kept turning down {new.stuck} of its conversations, against {old.stuck}"
    enough = new.successes >= terms.min_calls and old.calls >= _LEAST_CALLS
    if enough and excess <= 0 and new.failure_rate <= old.failure_rate + _TOLERANCE:
        return "promote", f"{failed}; {took}"
    return "wait", f"{failed}; {took}"


def _surely_more(some: int, of: int, others: int, of_others: int) -> bool:
    if some < _LEAST_FAILURES or not of_others:
        return False
    pooled = (some + others) / (of + of_others)
    return some / of - others / of_others > _SURE * math.sqrt(pooled * (1 - pooled) * (1 / of + 1 / of_others))


def _noise(tally: Tally) -> float:
    """The variance of its mean."""
    return max(tally.squares / tally.successes - tally.mean_log**2, 0) / tally.successes
