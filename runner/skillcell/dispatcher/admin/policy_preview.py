"""Tells an admin what a policy does, without making a call or a change."""

from collections.abc import Callable, Sequence

from skillcell.contract import SkillcellError
from skillcell.contract.admin import AccessAllowed, AccessDenied, AccessQuestion, PolicyDiff
from skillcell.core.catalog import rights
from skillcell.core.catalog.entries import Token
from skillcell.core.catalog.state import Catalog
from skillcell.core.policy.diff import diff
from skillcell.core.policy.model import Policy
from skillcell.dispatcher.admin import access
from skillcell.dispatcher.calls.authorizer import Authorizer
from skillcell.dispatcher.calls.checker import CallChecker
from skillcell.dispatcher.identity import Caller


class PolicyPreview:
    """Answers with the same code that decides real calls, so that the two cannot disagree."""

    def __init__(
        self, catalog: Catalog, authorizer: Authorizer, checker: CallChecker, now: Callable[[], float]
    ) -> None:
        self._catalog = catalog
        self._authorizer = authorizer
        self._checker = checker
        self._now = now

    def diff(self, by: Token, policies: Sequence[Policy]) -> PolicyDiff:
        changes = {}
        for policy in access.as_applied(self._catalog, by, policies):
            skills = list(self._catalog.skills.get(policy.tenant, {}).values())
            manifests = [skill.newest.manifest for skill in skills]
            current = self._catalog.policies.get(policy.tenant)
            changes[policy.tenant] = diff(current, policy, manifests, self._callable_skills)
        return PolicyDiff(changes)

    def _callable_skills(self, policy: Policy, agent: str) -> list[str]:
        found = rights.callable_releases(self._catalog, policy, agent, self._now())
        return [release.manifest.name for release, _ in found]

    def explain(self, tenant: str, question: AccessQuestion) -> AccessAllowed | AccessDenied:
        restriction = None
        try:
            permit = self._authorizer.permit(Caller(tenant, question.agent, ""), question.skill, question.version)
            if question.args is not None:
                # The time is not charged to the agent that is asked about.
                args = self._checker.args_from_thread(Caller(tenant, "", ""), permit, question.args)
                restriction = permit.restriction(args)
        except SkillcellError as refusal:
            error = refusal.error
            return AccessDenied(allowed=False, rule=error.rule, reason=error.message, hint=error.hint)
        manifest = permit.release.manifest
        relation = "is a member of" if permit.rule == "domain-member" else "has a grant from"
        reason = f"{question.agent} {relation} domain {manifest.domain}, which owns {manifest.label}"
        return AccessAllowed.model_construct(
            allowed=True,
            rule=permit.rule,
            reason=f"{reason} (rule {permit.rule}).",
            needs_approval=restriction[0] if restriction else None,
            conditions=[f"{rule}: {condition.then} {condition}" for rule, condition in permit.conditions],
            permissions=manifest.permissions,
            runtime=self._catalog.policy(tenant).runtime_of(manifest.domain, manifest.name),
        )
