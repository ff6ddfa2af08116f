"""Whether a canary has shown enough to be promoted or rolled back."""

import math
from typing import Literal

from skillcell.contract.releases import CanaryRequest
from skillcell.core.queue.canary_counts import Tally

Verdict = Literal["promote", "roll_back", "wait"]

# A difference counts once it is this many standard errors. A canary is judged again and again while it runs, so each
# judgement must be very unlikely to be wrong by chance.
_STANDARD_ERRORS = 3.3
_MIN_FAILURES = 5
_MIN_CALLS = 20
# A canary may be promoted with a failure rate this far above its baseline's.
_FAILURE_RATE_TOLERANCE = 0.01
# A slowdown below this is noise, whatever the ratio.
_NOTICEABLE_MS = 20


def judge(terms: CanaryRequest, new: Tally, old: Tally) -> tuple[Verdict, str]:
    """The verdict and its reason, from the counts of the canary (`new`) and of its baseline (`old`)."""
    failed = f"{new.failures} of {new.calls} calls failed, against {old.failures} of {old.calls}"
    took = f"a call typically took {new.typical_ms:.0f} ms, against {old.typical_ms:.0f}"

    # 1. It fails more often.
    if _significantly_more(new.failures, new.calls, old.failures, old.calls):
        return "roll_back", failed

    # 2. It declines more often. Callers' own mistakes reach both sides alike, so an excess is the canary's fault.
    new_bad, old_bad = new.failures + new.declined, old.failures + old.declined
    if new.declined and _significantly_more(new_bad, new.calls, old_bad, old.calls):
        return "roll_back", f"it failed or turned down {new_bad} of {new.calls} calls, against {old_bad} of {old.calls}"

    # 3. It is slower than allowed. Times are compared as logarithms, and a baseline that only ever fails has none.
    allowed_ms = max(old.typical_ms * terms.max_slowdown, old.typical_ms + _NOTICEABLE_MS)
    excess = new.mean_log - math.log1p(allowed_ms) if old.successes else 0
    if min(new.successes, old.successes) >= _MIN_CALLS:
        standard_error = math.sqrt(_variance_of_mean(new) + _variance_of_mean(old))
        if excess > _STANDARD_ERRORS * standard_error:
            return "roll_back", took

    # 4. More conversations are stuck on it, in number and in proportion. A few conversations cannot show whose fault
    # that is, so it is neither promoted nor rolled back.
    if new.stuck > old.stuck and new.stuck * old.calls > old.stuck * new.calls:
        return "wait", f"{failed}; it kept turning down {new.stuck} of its conversations, against {old.stuck}"

    # 5. It has served enough calls, and is no worse.
    enough = new.successes >= terms.min_calls and old.calls >= _MIN_CALLS
    if enough and excess <= 0 and new.failure_rate <= old.failure_rate + _FAILURE_RATE_TOLERANCE:
        return "promote", f"{failed}; {took}"
    return "wait", f"{failed}; {took}"


def _significantly_more(new_bad: int, new_calls: int, old_bad: int, old_calls: int) -> bool:
    """A one-sided z-test of two proportions."""
    if new_bad < _MIN_FAILURES or not old_calls:
        return False
    pooled = (new_bad + old_bad) / (new_calls + old_calls)
    standard_error = math.sqrt(pooled * (1 - pooled) * (1 / new_calls + 1 / old_calls))
    return new_bad / new_calls - old_bad / old_calls > _STANDARD_ERRORS * standard_error


def _variance_of_mean(tally: Tally) -> float:
    return max(tally.squares / tally.successes - tally.mean_log**2, 0) / tally.successes
