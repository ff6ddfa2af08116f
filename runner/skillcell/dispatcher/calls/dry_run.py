"""The answer to a call that is checked but not run."""

from typing import Any

from skillcell.contract import Envelope
from skillcell.contract.manifest import Manifest
from skillcell.core.catalog.entries import Release
from skillcell.core.queue.job import Job
from skillcell.core.schema import wording
from skillcell.core.schema.tree import Tree


def envelope(job: Job, release: Release, args: Any) -> Envelope:
    """`job` is the call's own, or that of the plan that it would be a step of."""
    manifest = release.manifest
    data, note = _sample_result(manifest, args)
    if job.approval:
        note += f" A real call would need an approval {job.approval.reason}."
    return Envelope(
        call_id=job.call_id,
        skill=manifest.name,
        version=manifest.version,
        digest=release.digest,
        status="success",
        result_summary=f"Dry run: {manifest.name} would accept this call, and did not run. {note}",
        data=data,
        warnings=[*job.warnings, f"This is a dry run. {note}"],
        dry_run=True,
    )


def _sample_result(manifest: Manifest, args: Any) -> tuple[Any, str]:
    """Data that stands in for a result, and a sentence that says where it comes from."""
    examples = [example for example in manifest.examples if example.result is not None]
    if examples:
        matching = (one for one in examples if isinstance(args, dict) and one.args.items() <= args.items())
        return next(matching, examples[0]).result, "The data is the skill's example, not a real result."
    if manifest.returns is not None:
        returns = Tree(manifest.returns)
        return wording.example(returns, returns.at(())), "The data only shows the shape of a result."
    return None, "The skill has no example result."
