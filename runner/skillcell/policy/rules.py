"""The rules. Each check raises unless a rule allows, and a refusal names its rule."""

from skillcell.contract import SkillcellError
from skillcell.contract.errors import did_you_mean
from skillcell.contract.manifest import Settings
from skillcell.policy.model import LimitCaps, Policy


def _refuse(rule: str, message: str, hint: str) -> SkillcellError:
    return SkillcellError("forbidden", f"{message} (rule {rule}).", hint, rule=rule)


def host_covers(pattern: str, host: str) -> bool:
    """Whole labels and the port must match. `*.a.example` covers what is below `a.example`, not itself."""
    return pattern == host or (pattern.startswith("*.") and host.endswith(pattern[1:]))


def check_cap(policy: Policy, skill: Settings) -> None:
    """A skill may declare only what its domain's cap allows."""
    domain = policy.domains.get(skill.domain)
    if domain is None:
        hint = did_you_mean(skill.domain, policy.domains) or "Add it under `domains` in the policy."
        raise _refuse("unknown-domain", f"Tenant {policy.tenant} has no domain {skill.domain}", hint)
    cap, declared, place = domain.permissions, skill.permissions, f"domains.{skill.domain}"
    beyond = {
        "permissions.network": [h for h in declared.network if not any(host_covers(p, h) for p in cap.network)],
        "permissions.secrets": [name for name in declared.secrets if name not in cap.secrets],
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


def authorise(policy: Policy, agent: str, skill: Settings) -> str:
    """Returns the rule by which `agent` may call `skill`."""
    member = policy.agents.get(agent)
    if member is None:
        hint = "An admin can add it under `agents` in the policy."
        raise _refuse("unknown-agent", f"The policy of {policy.tenant} has no agent {agent}", hint)
    domain = policy.domains.get(skill.domain)
    if skill.domain in member.domains:
        rule = "domain-member"
    elif domain and any(grant.to == agent and skill.name in grant.skills for grant in domain.grants):
        rule = "grant"
    else:
        raise _refuse(
            "domain-ownership",
            f"{skill.name} belongs to domain {skill.domain}, where {agent} is no member and has no grant for it",
            f"An admin can add {{to: {agent}, skills: [{skill.name}]}} to domains.{skill.domain}.grants.",
        )
    check_cap(policy, skill)
    return rule
