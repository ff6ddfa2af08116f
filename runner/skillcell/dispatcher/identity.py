"""Who is acting: what a request proved, the agent that it calls as, and whether it has a role."""

from dataclasses import dataclass

from skillcell.contract import SkillcellError
from skillcell.contract.errors import quote
from skillcell.core.catalog.entries import Token, token_hash
from skillcell.core.catalog.state import Catalog


@dataclass(frozen=True, slots=True)
class Credentials:
    """What a request presented, not yet checked. A plan stores them, so that each of its steps is checked anew."""

    # The hash of the bearer token, or None if there was no token.
    hashed: str | None
    # `agent` or `tenant/agent`, for an admin who calls in an agent's name.
    acting_as: str = ""

    @classmethod
    def of(cls, token: str, acting_as: str = "") -> "Credentials":
        return cls(token_hash(token) if token else None, acting_as)


@dataclass(frozen=True, slots=True)
class Caller:
    """The agent whose rights a request uses, and who really sent it."""

    tenant: str
    agent: str
    # As the audit log names the sender: the agent itself, or an admin who calls in its name.
    actor: str


def caller_of(catalog: Catalog, token: Token, acting_as: str) -> Caller:
    """An agent calls as itself. An admin calls as the agent that `acting_as` names. Nobody else can call."""
    if token.role == "agent" and token.tenant and acting_as in ("", token.name, f"{token.tenant}/{token.name}"):
        return Caller(token.tenant, token.name, token.actor)
    if token.role == "admin" and acting_as:
        named_tenant, _, agent = acting_as.rpartition("/")
        tenant = catalog.tenant_for(token, named_tenant or None)
        if agent in catalog.policy(tenant).agents:
            return Caller(tenant, agent, token.actor)
        raise SkillcellError("not_found", f"Tenant {tenant} has no agent {quote(agent)}.", "See its policy.")
    raise SkillcellError(
        "forbidden",
        f"Only an agent calls skills, as itself, and this token is {token.actor}'s (rule role).",
        "Use the agent's token. An admin can call in its name with --agent, or the Skillcell-Agent header.",
        rule="role",
    )


def require_role(token: Token, *roles: str) -> None:
    if token.role not in roles:
        message = f"This needs the role {' or '.join(roles)}, and the token is {token.actor}'s (rule role)."
        raise SkillcellError("forbidden", message, "Use a token with that role.", rule="role")


def require_operator(token: Token) -> None:
    if not token.is_operator:
        raise SkillcellError("forbidden", "Only an operator may do this (rule role).", "Ask the operator.", rule="role")
