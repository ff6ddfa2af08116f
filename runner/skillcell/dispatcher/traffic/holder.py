"""Whom a request is counted against."""

from typing import NamedTuple

from skillcell.contract import SkillcellError
from skillcell.contract.names import SYSTEM
from skillcell.core.catalog.entries import Token

# Requests with no known token count together as one tenant. No real tenant can have this name.
STRANGERS = "_strangers"


class Holder(NamedTuple):
    """An agent, or the holder of another role's token. All tokens of one holder share its bounds."""

    tenant: str
    name: str

    @classmethod
    def of(cls, token: Token) -> "Holder":
        return cls(token.tenant or SYSTEM, token.name if token.role == "agent" else token.actor)

    @classmethod
    def of_refused(cls, token: Token) -> "Holder":
        """A revoked token is counted apart, so that whoever still has it cannot slow its successor."""
        return cls(token.tenant or SYSTEM, f"refused:{token.actor}")


def rate_limited(holder: Holder, rule: str, problem: str, retry_after_s: int = 1) -> SkillcellError:
    """`rule` starts with `tenant-` or `agent-`, for whose bound it is."""
    if holder.tenant == STRANGERS:
        who = "The group of callers with no token"
    elif rule.startswith("tenant-"):
        who = f"Tenant {holder.tenant}"
    else:
        who = f"Caller {holder.name}"
    message, hint = f"{who} {problem} (rule {rule}).", f"Try again in {retry_after_s} s."
    return SkillcellError("rate_limited", message, hint, rule=rule, retry_after_s=retry_after_s)
