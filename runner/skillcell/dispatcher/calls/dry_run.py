"""The answer to a call that is checked but not run."""

from typing import Any

from skillcell.contract import Envelope
from skillcell.contract.manifest import Manifest
from skillcell.core.queue.job import Job
from skillcell.core.schema.checker import Checker


def envelope(job: Job, manifest: Manifest, args: Any) -> Envelope:
    examples = [one for one in manifest.examples if one.result is not None]
    if examples:
        data = next(
            (one for one in examples if isinstance(args, dict) and one.args.items() <= args.items()), examples[0]
        ).result
        origin = "The data is the skill's example, not a real result."
    elif manifest.returns is not None:
        data = Checker(manifest.returns, manifest.name).example()
        origin = "The data only shows the shape of a result."
    else:
        data, origin = None, "The skill has no example result."
    origin += f" A real call would need an approval {job.approval.reason}." if job.approval else ""
    summary = f"Dry run: {manifest.name} would accept this call, and did not run. {origin}"
    return job.envelope("success", summary, data=data, dry_run=True, warnings=[f"This is a dry run. {origin}"])
