"""The errors that the queue itself ends a call with, and the delay before a failed call is tried again."""

import random

from skillcell import limits
from skillcell.contract import SkillcellError

_FIRST_DELAY_S = 0.5
# The Docker engine or the registry takes longer to come back than a skill's API does, so those delays are longer.
_OUTAGE_FACTOR = 3


def outcome_unknown(skill: str, cause: str) -> SkillcellError:
    return SkillcellError(
        "outcome_unknown",
        f"It is not known whether {skill} took effect. {cause} while it ran.",
        "Check what it would have changed before you call it again.",
    )


def cancelled(skill: str, started: bool) -> SkillcellError:
    if started:
        return SkillcellError(
            "cancelled", f"{skill} was cancelled while it ran.", "It may have done a part of its work."
        )
    return SkillcellError("cancelled", f"{skill} was cancelled while it waited.", "Call it again if you need it.")


def queue_timeout(skill: str) -> SkillcellError:
    return SkillcellError("queue_timeout", f"No worker took {skill} before its deadline.", "Try again later.")


def retry_delay_s(attempts: int, outage: bool = False) -> float | None:
    """The delay before the next attempt, or None after the last one.

    It doubles each time, and has jitter so that calls that failed together do not come back together.
    """
    if attempts >= limits.ATTEMPTS:
        return None
    delay_s = _FIRST_DELAY_S * 2.0 ** (attempts - 1) * random.uniform(0.8, 1.2)
    return delay_s * _OUTAGE_FACTOR if outage else delay_s


def needs_approval(skill: str, rule: str, condition: str) -> SkillcellError:
    """For a call that was accepted without an approval, under a policy that has changed since."""
    message = f"{skill} was stopped: the policy has come to require an approval {condition}."
    return SkillcellError("forbidden", message, "Call it again to ask for one.", rule=rule, kind="correctable")
