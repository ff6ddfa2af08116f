"""Whether a call that was accepted may still run. It keeps its release, whichever has become current since."""

from collections.abc import Callable

from skillcell.contract import SkillcellError
from skillcell.contract.manifest import Manifest
from skillcell.core.catalog.entries import Release
from skillcell.core.catalog.releases import check_not_stopped
from skillcell.core.catalog.state import Catalog
from skillcell.core.policy import rules
from skillcell.core.queue import failures
from skillcell.core.queue.job import Job


def check(catalog: Catalog, job: Job, now: float) -> Release:
    known = catalog.release(job.tenant, job.skill, job.version)
    if known is None or known.digest != job.digest:
        raise SkillcellError("untrusted_image", "That image is not released.", rule="identity")
    check_not_stopped(known)
    catalog.check_active(job.tenant)
    rules.authorise(catalog.policy(job.tenant), job.agent, known.manifest, now)
    return known


def check_conditions(catalog: Catalog, job: Job, manifest: Manifest, args: Callable[[], object]) -> None:
    """The policy may have become stricter while the call waited."""
    conditions = rules.conditions_on(catalog.policy(job.tenant), job.agent, manifest)
    needed = conditions and rules.restriction(conditions, job.skill, args())
    if needed and not job.approval:
        raise failures.needs_approval(job.skill, needed[0], str(needed[1]))
