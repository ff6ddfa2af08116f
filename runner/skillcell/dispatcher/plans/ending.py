"""Makes the one envelope of a plan or a composite skill from the envelopes of its steps."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json, to_json

from skillcell import limits
from skillcell.contract import Envelope, Error, SkillcellError
from skillcell.contract.envelope import parse_answer
from skillcell.contract.errors import shorten
from skillcell.contract.manifest import Manifest, missing_facts
from skillcell.core.queue import envelope_json
from skillcell.core.queue.job import Job, SkillJob
from skillcell.core.schema import references
from skillcell.core.schema.checker import SchemaChecker
from skillcell.dispatcher.plans.filling import Referable


def _failure(job: Job, steps: dict[str, Envelope], cancelled: bool) -> Error | None:
    """The error of the whole, or None if every step succeeded."""
    failed = {name: one.error for name, one in steps.items() if one.error}
    if not failed:
        return None
    # Report the first step that failed by itself, rather than one that was skipped because of it.
    name, first = min(failed.items(), key=lambda pair: pair[1].code == "skipped")
    done = [name for name, one in steps.items() if not one.error]
    progress = f"These steps succeeded: {shorten(', '.join(done), 300)}." if done else "No step succeeded."
    if cancelled:
        return SkillcellError("cancelled", f"{job.title} was cancelled. {progress}", "See its steps.").error
    # Calling a composite skill again would repeat the steps that have had their effect.
    kind = "fatal" if done and isinstance(job, SkillJob) and not job.idempotent else first.kind
    message = f"Step {name} ({steps[name].skill}) failed: {first.message} {progress}"
    return first.model_copy(update={"message": message, "kind": kind})


def _without_data(bodies: Mapping[str, bytes]) -> dict[str, Envelope]:
    return {name: envelope_json.without_data(body) for name, body in bodies.items()}


def of_plan(job: Job, bodies: Mapping[str, bytes], cancelled: bool) -> Envelope:
    """It lacks its data, which is the envelopes of the steps as they are, whether or not they succeeded."""
    if error := _failure(job, _without_data(bodies), cancelled):
        return job.failure(error)
    summary = f"All {len(bodies)} steps succeeded." if len(bodies) > 1 else "Its step succeeded."
    return job.envelope("success", summary)


def of_composite(job: Job, manifest: Manifest, known: Referable, cancelled: bool) -> Envelope:
    """A composite skill's data is its `result` template, filled in, or else its last step's data."""
    steps = _without_data(known.envelopes)
    last_id, last = next(reversed(steps.items()))
    fields: dict[str, Any] = {
        "warnings": [f"{name}: {warning}" for name, one in steps.items() for warning in one.warnings],
        "execution_time_ms": sum(one.execution_time_ms for one in steps.values()),
    }
    if error := _failure(job, steps, cancelled):
        return job.failure(error, **fields)
    try:
        if manifest.result is None:
            data = from_json(known.envelopes[last_id])["data"]
        else:
            data = references.substitute(manifest.result, known)
            # Each step's result is within the limit on nesting, but the template can put one deeper. This raises then.
            parse_answer(to_json({"data": data}))
        issues = SchemaChecker(manifest.returns, manifest.name).issues(data) if manifest.returns is not None else []
        missing = [f"it lacks {name}" for name in missing_facts(manifest.provides, data)]
        problem = "; ".join([*map(str, issues[:5]), *missing])
    except SkillcellError as failure:
        problem = failure.error.message
    except ValueError as failure:
        problem = str(failure)
    if problem:
        message = f"Every step of {job.title} succeeded, but its result is not as promised: {problem}"
        return job.failure(SkillcellError("invalid_result", message, "Tell its author.").error, **fields)
    summary = shorten(" ".join(one.result_summary for one in steps.values()), limits.SUMMARY_CHARS)
    return job.envelope("success", summary, data=data, files=last.files, next_steps=last.next_steps, **fields)
