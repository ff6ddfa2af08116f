"""Routes for policies, secrets and approvals."""

from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import FailFast

from skillcell.contract import SkillcellError
from skillcell.contract.admin import Decision, Question, SecretRequest
from skillcell.core.catalog import rights
from skillcell.core.policy.diff import diff
from skillcell.core.policy.model import Policy
from skillcell.dispatcher.admin import access, secrets
from skillcell.dispatcher.http.auth import Admin, Anyone, Approving, Reviewed, Tenant, Wired
from skillcell.dispatcher.identity import Caller

router = APIRouter(prefix="/v1/admin", tags=["admin"])
Policies = Annotated[list[Policy], FailFast()]


@router.post("/policies")
def apply_policies(parts: Wired, by: Admin, policies: Policies) -> dict[str, list[str]]:
    """Replaces each tenant's policy, all or none."""
    changed = access.apply_policies(parts.writer, by, policies)
    return {"applied": changed, "unchanged": [policy.tenant for policy in policies if policy.tenant not in changed]}


@router.post("/policies/diff")
def diff_policies(parts: Wired, by: Admin, policies: Policies) -> dict[str, list[str]]:
    """What applying them would change, by tenant."""
    catalog, found = parts.ledger.catalog, {}

    def callable(policy: Policy, agent: str) -> list[str]:
        return [one.manifest.name for one, _ in rights.callable_releases(catalog, policy, agent, parts.health.now())]

    for policy in access.as_applied(catalog, by, policies):
        skills = [skill.newest.manifest for skill in list(catalog.skills.get(policy.tenant, {}).values())]
        found[policy.tenant] = diff(catalog.policies.get(policy.tenant), policy, skills, callable)
    return found


@router.get("/policy")
def policy(parts: Wired, tenant: Reviewed) -> Policy:
    return parts.ledger.catalog.policy(tenant)


@router.post("/policy/explain")
def explain(parts: Wired, tenant: Reviewed, question: Question) -> dict[str, Any]:
    """Whether an agent may call a skill, and by which rule. It asks the same authorizer as a call does."""
    try:
        permit = parts.authorizer.permit(Caller(tenant, question.agent, ""), question.skill, question.version)
        held = None if question.args is None else permit.restriction(permit.arguments.check(question.args)[0])
    except SkillcellError as refusal:
        return {
            "allowed": False,
            "rule": refusal.error.rule,
            "reason": refusal.error.message,
            "hint": refusal.error.hint,
        }
    manifest = permit.release.manifest
    how = "is a member of" if permit.rule == "domain-member" else "has a grant from"
    return {
        "allowed": True,
        "rule": permit.rule,
        "reason": f"{question.agent} {how} domain {manifest.domain}, which owns {manifest.label} (rule {permit.rule}).",
        "needs_approval": held[0] if held else None,
        "conditions": [f"{rule}: {one.then} {one}" for rule, one in permit.conditions],
        "permissions": manifest.permissions,
        "runtime": parts.ledger.catalog.policy(tenant).runtime_of(manifest.domain, manifest.name),
    }


@router.post("/secrets")
def put_secret(parts: Wired, by: Admin, tenant: Tenant, request: SecretRequest) -> dict[str, Any]:
    """Sets or rotates a secret, from the next call on."""
    return secrets.shown(secrets.put(parts.writer, parts.cipher, by, tenant, request))


@router.get("/secrets")
def list_secrets(parts: Wired, tenant: Reviewed) -> dict[str, list[dict[str, Any]]]:
    """Names and hosts, never values."""
    return {"secrets": [secrets.shown(one) for _, one in sorted(parts.ledger.catalog.secrets.get(tenant, {}).items())]}


@router.delete("/secrets/{domain}/{name}")
def delete_secret(parts: Wired, by: Admin, tenant: Tenant, domain: str, name: str) -> dict[str, str]:
    secrets.delete(parts.writer, by, tenant, domain, name)
    return {"deleted": name}


@router.get("/approvals")
def approvals(parts: Wired, tenant: Approving) -> dict[str, list[dict[str, Any]]]:
    return {"approvals": parts.approvals.waiting(tenant)}


@router.post("/approvals/{call_id}")
def decide(parts: Wired, by: Anyone, tenant: Approving, call_id: str, decision: Decision) -> dict[str, str]:
    parts.approvals.decide(by, tenant, call_id, decision)
    return {"approved" if decision.approve else "rejected": call_id}
