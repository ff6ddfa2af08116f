"""Builds the outcome of an attempt: its envelope, and what it means for retries and the circuit breaker."""

import errno
from dataclasses import dataclass

from skillcell import limits
from skillcell.contract import Envelope, Error, Issue, OutputFile, SkillcellError
from skillcell.contract.admin import Trial
from skillcell.contract.errors import shorten
from skillcell.contract.manifest import Manifest, missing_facts, provided_facts
from skillcell.core.queue.job import SkillJob
from skillcell.core.queue.scripts import BreakerEffect
from skillcell_worker.cells.cell import LOST, CellResult
from skillcell_worker.cells.config import printed_bytes
from skillcell_worker.invoke import Invocation
from skillcell_worker.outcome import endings, function, script
from skillcell_worker.outcome.reply import PartialResult, SkillFailure, SkillReply
from skillcell_worker.supervisor import wire

_TRIAL_PRINTED_CHARS = 2000
# The errnos, and the names of the usual HTTP clients' exceptions, that mean that a connection failed.
_CONNECTION_ERRORS = {
    *(errno.ECONNRESET, errno.ECONNREFUSED, errno.ECONNABORTED, errno.ETIMEDOUT),
    *("TimeoutError", "ConnectionResetError", "RemoteDisconnected", "ReadTimeout", "ConnectTimeout"),
}


@dataclass(slots=True)
class CallOutcome:
    """How one attempt at a call ended."""

    envelope: Envelope
    # What a function printed, for the audit log.
    printed: dict[str, str] | None = None
    # Whether trying again could help.
    transient: bool = False
    # Whether the skill says that it changed nothing, or failed before it ran.
    no_effect: bool = False
    breaker_effect: BreakerEffect = None


def of_invocation(job: SkillJob, manifest: Manifest, invocation: Invocation) -> CallOutcome:
    """The outcome of a call that was sent to a cell."""
    result = invocation.masked_result()
    outputs, egress = invocation.outputs, invocation.egress
    # These are copied, because a connection's thread may still add to them.
    denials, egress_warnings = dict(egress.denials), list(egress.warnings)
    partial = PartialResult(warnings=[*outputs.close(), *list(denials)[: limits.ISSUES], *egress_warnings])
    if result.flags & wire.TRUNCATED:
        partial.warnings.append(f"What the skill printed was cut at {printed_bytes(manifest) / limits.MB:g} MB.")
    fields = {"execution_time_ms": round(result.microseconds / 1000), "files": outputs.files}
    try:
        if manifest.traits.runs_command:
            reply = script.read(manifest, result, outputs.files, partial)
        else:
            reply = function.read(manifest, result, partial, check_schema=job.trial != "describe")
        if manifest.provides and job.trial != "describe":
            _check_provides(manifest, reply, outputs.files)
        if outputs.error:
            # The call has had its effect, so its data is kept and nobody is told to try again.
            partial.data = reply.data
            cause = outputs.error.error
            message = f"{manifest.name} ran, but not all of its files were kept. {cause.message}"
            raise SkillcellError(cause.code, message, cause.hint, kind="fatal")
        summary = shorten(reply.summary or function.summary(manifest.name, reply.data), limits.SUMMARY_CHARS)
        steps = [shorten(step, limits.SUMMARY_CHARS) for step in reply.next_steps[: limits.NEXT_STEPS]]
        envelope = job.envelope(
            "success", summary, data=reply.data, next_steps=steps, warnings=partial.warnings, **fields
        )
    except SkillcellError as error:
        cause = error.error
        if denials and cause.code == "skill_failed" and not _declared(partial):
            # The exception that the skill's HTTP client raised for a denial would only hide the real cause.
            message, rule = next(iter(denials.items()))
            hint = "An admin can publish it with that permission, within its domain's cap."
            cause = SkillcellError("forbidden", f"{manifest.name} failed. {message}", hint, rule=rule).error
        envelope = job.failure(cause, data=partial.data, warnings=partial.warnings, **fields)
    if job.trial:
        envelope.data = _trial(envelope, result, partial.reply or SkillReply(), bool(denials))
    outcome = CallOutcome(envelope, _printed(manifest, result), breaker_effect="reset")
    if envelope.error:
        _classify(outcome, envelope.error, job, result, partial.reply.failure if partial.reply else None)
        if egress.unreachable and envelope.error.code == "skill_failed" and not _declared(partial):
            # The skill failed because its host is down, which is no crash of its own.
            outcome.transient = True
            outcome.breaker_effect = None
            if job.idempotent:
                envelope.error.kind = "retryable"
    return outcome


def _declared(partial: PartialResult) -> bool:
    """Whether the skill itself said what kind of failure it had, by raising `SkillError`."""
    return bool(partial.reply and partial.reply.failure and partial.reply.failure.kind)


def _classify(
    outcome: CallOutcome, error: Error, job: SkillJob, result: CellResult, failure: SkillFailure | None
) -> None:
    """Decide whether a failure is transient, what the caller is told of that, and how the breaker counts it."""
    declared = failure is not None and failure.kind is not None
    outcome.no_effect = bool(failure and (failure.no_effect or failure.stage == "import"))
    outage = (
        failure is not None
        and not declared
        and (failure.errno in _CONNECTION_ERRORS or failure.type in _CONNECTION_ERRORS)
    )
    lost = result.ending == LOST and error.code == "outcome_unknown"
    outcome.transient = error.kind == "retryable" or outage or lost
    if job.idempotent and lost:
        error.code = "unavailable"
        error.message = f"The cell of {job.skill} was lost."
        error.hint = "Try again."
        outcome.envelope.result_summary = error.message
    if job.idempotent and outcome.transient:
        error.kind = "retryable"
    elif error.kind == "retryable" and declared and not outcome.no_effect:
        error.hint = f"{error.hint} It may have had an effect: check before you call it again.".strip()
    # Only the skill's own faults count as crashes. Reaching a limit depends on what the caller sent, and a
    # correctable failure is the caller's to correct.
    if error.code in ("skill_failed", "invalid_result") and error.kind != "correctable" and not declared:
        outcome.breaker_effect = "crashed"
    elif not declared:
        outcome.breaker_effect = None


def _check_provides(manifest: Manifest, reply: SkillReply, files: list[OutputFile]) -> None:
    if missing := missing_facts(manifest.provides, provided_facts(reply.data, files)):
        raise SkillcellError(
            "invalid_result",
            f"The result of {manifest.name} lacks {', '.join(missing)}, which it promises under `provides`.",
            "This is a fault in the skill. Tell its author.",
            issues=[Issue(path=name, expected="a value", received="nothing") for name in missing],
        )


def _trial(envelope: Envelope, result: CellResult, reply: SkillReply, denied: bool) -> Trial:
    """What the publisher of a candidate gets as the call's data."""
    hint = envelope.error.hint if envelope.error else None
    failure = reply.failure or SkillFailure(stage="import" if result.flags & wire.UNSTARTED else "run")
    no_network = endings.DENIALS.get(failure.errno or 0) == endings.NO_NETWORK
    return Trial(
        data=envelope.data,
        stage=failure.stage,
        exception=failure.type,
        declared=failure.kind is not None,
        denied=failure.stage != "import" and (no_network or denied or hint == endings.NO_NETWORK),
        import_ms=reply.import_ms,
        printed=(result.stdout + result.stderr).decode(errors="replace")[-_TRIAL_PRINTED_CHARS:],
    )


def _printed(manifest: Manifest, result: CellResult) -> dict[str, str] | None:
    """What the audit log keeps of the output. A command's output is in the envelope's data already."""
    if manifest.traits.runs_command or not (result.stdout or result.stderr):
        return None
    return {"stdout": result.stdout.decode(errors="replace"), "stderr": result.stderr.decode(errors="replace")}


def of_error(job: SkillJob, failure: SkillcellError) -> CallOutcome:
    """The outcome of a call that failed with no result from a cell."""
    error = failure.error
    return CallOutcome(
        job.failure(error),
        transient=error.code == "unavailable" and error.kind == "retryable",
        breaker_effect="crashed" if error.code == "skill_failed" else None,
    )


def of_instructions(job: SkillJob, text: str, paths: list[str]) -> CallOutcome:
    """The outcome of a skill that only gives instructions. `paths` are the files in its folder."""
    others = [path for path in paths if path.lower() != "skill.md"]
    steps = []
    if others:
        steps.append(f"It has {len(others)} more files, which GET /v1/skills/{job.skill} lists.")
    summary = f"{job.skill} gave its instructions. They are to be followed; nothing was run."
    return CallOutcome(job.envelope("success", summary, data=text, next_steps=steps))
