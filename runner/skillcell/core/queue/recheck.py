"""Whether an accepted call may still run. The policy and the trusted keys may have changed while it waited."""

from collections.abc import Callable

from skillcell.contract import SkillcellError
from skillcell.contract.manifest import Manifest
from skillcell.core.catalog.entries import Release
from skillcell.core.catalog.state import Catalog
from skillcell.core.catalog.verification import check_not_stopped
from skillcell.core.policy import rules
from skillcell.core.queue import failures
from skillcell.core.queue.job import SkillJob


def check(catalog: Catalog, job: SkillJob, now: float) -> Release:
    """Authorise the job again. It keeps the release that it was accepted with, even if another is current by now."""
    known = catalog.release(job.tenant, job.skill, job.version)
    if known is None or known.digest != job.digest:
        raise SkillcellError("untrusted_image", "That image is not released.", rule="identity")
    check_not_stopped(known)
    catalog.check_active(job.tenant)
    rules.authorise(catalog.policy(job.tenant), job.agent, known.manifest, now)
    return known


def check_conditions(catalog: Catalog, job: SkillJob, manifest: Manifest, read_args: Callable[[], object]) -> None:
    """Raise if a condition now denies the call, or asks for an approval that it does not have."""
    conditions = rules.conditions_on(catalog.policy(job.tenant), job.agent, manifest)
    # The arguments may be megabytes, so they are parsed only if a condition needs them.
    if not conditions:
        return
    restriction = rules.restriction(conditions, job.skill, read_args())
    if restriction and not job.approval:
        rule, condition = restriction
        raise failures.needs_approval(job.skill, rule, str(condition))
