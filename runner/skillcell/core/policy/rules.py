"""The rules. Each check raises unless a rule allows, and a refusal names its rule."""

from skillcell.contract import SkillcellError, hosts
from skillcell.contract.errors import did_you_mean
from skillcell.contract.manifest import Manifest, SkillSettings
from skillcell.core.policy.conditions import Condition
from skillcell.core.policy.model import Agent, Ceilings, LimitCaps, Policy

# Conditions, each with the name of its rule.
Conditions = tuple[tuple[str, Condition], ...]


def _refuse(rule: str, message: str, hint: str) -> SkillcellError:
    return SkillcellError("forbidden", f"{message} (rule {rule}).", hint, rule=rule)


def check_cap(policy: Policy, skill: SkillSettings) -> None:
    """A skill may declare only what its domain's cap allows."""
    domain = policy.domains.get(skill.domain)
    if domain is None:
        hint = did_you_mean(skill.domain, policy.domains) or "Add it under `domains` in the policy."
        raise _refuse("unknown-domain", f"Tenant {policy.tenant} has no domain {skill.domain}", hint)
    if policy.ceilings:
        _check_ceilings(policy.ceilings, skill)
    cap, declared, place = domain.permissions, skill.permissions, f"domains.{skill.domain}"
    beyond = {
        "permissions.network": [h for h in declared.network if not hosts.covered(cap.network, hosts.pattern(h))],
        "permissions.secrets": [name for name in declared.secrets if name not in cap.secrets],
        "permissions.secret_values": [name for name in declared.secret_values if name not in cap.secret_values],
    }
    for name in LimitCaps.model_fields:
        asked = getattr(skill.limits, name)
        beyond[f"limits.{name}"] = [f"{asked:g}"] if asked > getattr(domain.limits, name) else []
    for key, values in beyond.items():
        if values:
            raise _refuse(
                "domain-cap",
                f"{skill.name} declares {key} {', '.join(values)}, beyond the cap of domain {skill.domain}",
                f"Take it out of the skill, or have an admin allow it under {place}.{key}.",
            )


def _check_ceilings(ceilings: Ceilings, skill: SkillSettings) -> None:
    """The operator may set a ceiling below a cap that was left at its default."""
    for name in LimitCaps.model_fields:
        asked, ceiling = getattr(skill.limits, name), getattr(ceilings, name)
        if asked > ceiling:
            message = f"{skill.name} declares limits.{name} {asked:g}, above its tenant's ceiling of {ceiling:g}"
            raise _refuse("ceiling", message, f"Declare less, or ask the operator to raise ceilings.{name}.")


def member(policy: Policy, agent: str) -> Agent:
    if agent not in policy.agents:
        hint = "An admin can add it under `agents` in the policy."
        raise _refuse("unknown-agent", f"The policy of {policy.tenant} has no agent {agent}", hint)
    return policy.agents[agent]


def authorise(policy: Policy, agent: str, skill: Manifest, now: float) -> str:
    """Returns the rule by which `agent` may call `skill`."""
    domains = member(policy, agent).domains
    domain = policy.domains.get(skill.domain)
    own = (grant for grant in domain.grants if grant.to == agent) if domain else ()
    grants = [grant for grant in own if grant.covers(skill.name, skill.plugin)]
    if skill.domain in domains:
        rule = "domain-member"
    elif any(grant.in_force(now) for grant in grants):
        rule = "grant"
    elif grants:
        message = f"The grant of {skill.name} to {agent} has expired"
        raise _refuse("grant-expired", message, f"An admin can renew it in domains.{skill.domain}.grants.")
    else:
        raise _refuse(
            "domain-ownership",
            f"{skill.name} belongs to domain {skill.domain}, where {agent} is no member and has no grant for it",
            f"An admin can add {{to: {agent}, skills: [{skill.name}]}} to domains.{skill.domain}.grants.",
        )
    check_cap(policy, skill)
    return rule


def conditions_on(policy: Policy, agent: str, skill: SkillSettings) -> Conditions:
    listed = enumerate(policy.domains[skill.domain].conditions)
    return tuple(
        (f"domains.{skill.domain}.conditions[{n}]", one) for n, one in listed if one.concerns(agent, skill.name)
    )


def restriction(conditions: Conditions, skill: str, args: object) -> tuple[str, Condition] | None:
    """Raise if a condition denies the call. Of those that ask for an approval, return the one that expires first."""
    applying = [(rule, condition) for rule, condition in conditions if condition.applies(args)]
    for rule, condition in applying:
        if condition.then == "deny":
            hint = "An argument that is missing, or of another type, counts as meeting a condition."
            raise _refuse(rule, f"The policy denies {skill} {condition}", hint)
    return min(applying, key=lambda pair: pair[1].approval_expires_in_s, default=None)
