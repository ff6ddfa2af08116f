"""A call's envelope, from its run and its files."""

import errno
from dataclasses import dataclass

from skillcell import limits
from skillcell.contract import Envelope, Error, Issue, OutputFile, SkillcellError
from skillcell.contract.admin import Trial
from skillcell.contract.errors import shorten
from skillcell.contract.manifest import Manifest, missing_facts, provided_facts
from skillcell.core.queue.job import SkillJob
from skillcell.core.queue.scripts import BreakerEffect
from skillcell_worker.cells.cell import LOST, Run
from skillcell_worker.cells.outputs import Outputs
from skillcell_worker.cells.spec import printed_bytes
from skillcell_worker.egress.session import Session
from skillcell_worker.outcome import endings, function, script
from skillcell_worker.outcome.answer import Answer, Failure, Reading
from skillcell_worker.supervisor import wire

_TRIAL_PRINTED_CHARS = 2000
# A connection that failed, as the system and the usual HTTP clients call it.
_PASSING = {
    *(errno.ECONNRESET, errno.ECONNREFUSED, errno.ECONNABORTED, errno.ETIMEDOUT),
    *("TimeoutError", "ConnectionResetError", "RemoteDisconnected", "ReadTimeout", "ConnectTimeout"),
}


@dataclass(slots=True)
class Outcome:
    envelope: Envelope
    # For the audit log.
    printed: dict[str, str] | None = None
    # Whether trying again could help, and whether the skill says that it changed nothing.
    passing: bool = False
    no_effect: bool = False
    breaker_effect: BreakerEffect = None


def build(job: SkillJob, manifest: Manifest, run: Run, outputs: Outputs, session: Session) -> Outcome:
    denials, troubles = dict(session.denials), list(session.troubles)
    reading = Reading(warnings=[*outputs.close(), *list(denials)[: limits.ISSUES], *troubles])
    if run.flags & wire.TRUNCATED:
        reading.warnings.append(f"What the skill printed was cut at {printed_bytes(manifest) / limits.MB:g} MB.")
    fields = {"execution_time_ms": round(run.microseconds / 1000), "files": outputs.files}
    try:
        if manifest.traits.runs_command:
            answer = script.read(manifest, run, outputs.files, reading)
        else:
            answer = function.read(manifest, run, reading, checked=job.trial != "describe")
        if manifest.provides and job.trial != "describe":
            _check_provides(manifest, answer, outputs.files)
        if outputs.error:
            # The call has had its effect, so its data is kept and nobody is told to try again.
            reading.data, cause = answer.data, outputs.error.error
            message = f"{manifest.name} ran, but not all of its files were kept. {cause.message}"
            raise SkillcellError(cause.code, message, cause.hint, kind="fatal")
        summary = shorten(answer.summary or function.summary(manifest.name, answer.data), limits.SUMMARY_CHARS)
        steps = [shorten(step, limits.SUMMARY_CHARS) for step in answer.next_steps[: limits.NEXT_STEPS]]
        envelope = job.envelope(
            "success", summary, data=answer.data, next_steps=steps, warnings=reading.warnings, **fields
        )
    except SkillcellError as error:
        cause = error.error
        if denials and cause.code == "skill_failed" and not _declared(reading):
            # What the skill's HTTP client made of a denial would only hide it.
            message, rule = next(iter(denials.items()))
            hint = "An admin can publish it with that permission, within its domain's cap."
            cause = SkillcellError("forbidden", f"{manifest.name} failed. {message}", hint, rule=rule).error
        envelope = job.failure(cause, data=reading.data, warnings=reading.warnings, **fields)
    if job.trial:
        envelope.data = _trial(envelope, run, reading.answer or Answer(), bool(denials))
    outcome = Outcome(envelope, _printed(manifest, run), breaker_effect="reset")
    if envelope.error:
        _classify(outcome, envelope.error, job, run, reading.answer.failure if reading.answer else None)
        if session.unreachable and envelope.error.code == "skill_failed" and not _declared(reading):
            outcome.passing, outcome.breaker_effect = True, None
            envelope.error.kind = "retryable" if job.idempotent else envelope.error.kind
    return outcome


def _declared(reading: Reading) -> bool:
    return bool(reading.answer and reading.answer.failure and reading.answer.failure.kind)


def _classify(outcome: Outcome, error: Error, job: SkillJob, run: Run, failure: Failure | None) -> None:
    declared = failure is not None and failure.kind is not None
    outcome.no_effect = bool(failure and (failure.no_effect or failure.stage == "import"))
    outage = failure is not None and not declared and (failure.errno in _PASSING or failure.type in _PASSING)
    lost = run.ending == LOST and error.code == "outcome_unknown"
    outcome.passing = error.kind == "retryable" or outage or lost
    if job.idempotent and lost:
        error.code, error.message, error.hint = "unavailable", f"The cell of {job.skill} was lost.", "Try again."
        outcome.envelope.result_summary = error.message
    if job.idempotent and outcome.passing:
        error.kind = "retryable"
    elif error.kind == "retryable" and declared and not outcome.no_effect:
        error.hint = f"{error.hint} It may have had an effect: check before you call it again.".strip()
    # A limit depends on what the caller sent, and a correctable failure is the caller's to correct.
    if error.code in ("skill_failed", "invalid_result") and error.kind != "correctable" and not declared:
        outcome.breaker_effect = "crashed"
    elif not declared:
        outcome.breaker_effect = None


def _check_provides(manifest: Manifest, answer: Answer, files: list[OutputFile]) -> None:
    if missing := missing_facts(manifest.provides, provided_facts(answer.data, files)):
        raise SkillcellError(
            "invalid_result",
            f"The result of {manifest.name} lacks {', '.join(missing)}, which it promises under `provides`.",
            "This is a fault in the skill. Tell its author.",
            issues=[Issue(path=name, expected="a value", received="nothing") for name in missing],
        )


def _trial(envelope: Envelope, run: Run, answer: Answer, denied: bool) -> Trial:
    hint = envelope.error and envelope.error.hint
    failure = answer.failure or Failure(stage="import" if run.flags & wire.UNSTARTED else "run")
    no_network = endings.DENIALS.get(failure.errno or 0) == endings.NO_NETWORK
    return Trial(
        data=envelope.data,
        stage=failure.stage,
        exception=failure.type,
        declared=failure.kind is not None,
        denied=failure.stage != "import" and (no_network or denied or hint == endings.NO_NETWORK),
        import_ms=answer.import_ms,
        printed=(run.stdout + run.stderr).decode(errors="replace")[-_TRIAL_PRINTED_CHARS:],
    )


def _printed(manifest: Manifest, run: Run) -> dict[str, str] | None:
    """A script's is in its data already."""
    if manifest.traits.runs_command or not (run.stdout or run.stderr):
        return None
    return {"stdout": run.stdout.decode(errors="replace"), "stderr": run.stderr.decode(errors="replace")}


def instructions(job: SkillJob, text: str, paths: list[str]) -> Outcome:
    others = [path for path in paths if path.lower() != "skill.md"]
    steps = [f"It has {len(others)} more files, which GET /v1/skills/{job.skill} lists."] * bool(others)
    summary = f"{job.skill} gave its instructions. They are to be followed; nothing was run."
    return Outcome(job.envelope("success", summary, data=text, next_steps=steps))
