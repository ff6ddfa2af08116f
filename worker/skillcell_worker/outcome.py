"""Turns what came back from a cell into an envelope. All of it is untrusted."""

import errno
import json
import os
import socket
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json

from skillcell import limits
from skillcell.calls.job import Job
from skillcell.calls.reaper import outcome_unknown
from skillcell.contract import Envelope, Issue, Kind, SkillcellError
from skillcell.contract.errors import path_text, quote, shorten
from skillcell.contract.manifest import Manifest
from skillcell.schema.checker import Checker
from skillcell_worker.cells.cell import LOST, SILENT, Run
from skillcell_worker.supervisor import wire

_NO_NETWORK = "A cell has no network of its own."
_DENIALS = {
    errno.EROFS: "Only the working folder, the home folder and /tmp are writable.",
    errno.EPERM: "The sandbox denies that system call.",
    errno.EACCES: "The skill runs as an unprivileged user.",
    errno.EMFILE: f"A process may hold {limits.OPEN_FILES} open files.",
    errno.ENETUNREACH: _NO_NETWORK,
    socket.EAI_AGAIN: _NO_NETWORK,
    socket.EAI_NONAME: _NO_NETWORK,
}


class _Rejected(BaseModel):
    path: list[str | int]
    message: str


class Failure(BaseModel):
    stage: str
    type: str = ""
    message: str = ""
    where: str = ""
    errno: int | None = None
    kind: Kind | None = None
    hint: str = ""
    no_effect: bool = False
    issues: list[_Rejected] = Field(default_factory=list)


class Answer(BaseModel):
    data: Any = None
    summary: str | None = None
    next_steps: list[str] = Field(default_factory=list)
    failure: Failure | None = None


def envelope(job: Job, manifest: Manifest, run: Run) -> Envelope:
    warnings = []
    if run.flags & wire.TRUNCATED:
        warnings.append(f"What the skill printed was cut at {limits.PRINTED_BYTES // limits.MB} MB.")
    fields = {"execution_time_ms": round(run.microseconds / 1000), "warnings": warnings}
    try:
        _check_ending(manifest, run)
        answer = _parse(manifest, run, warnings)
        if answer.failure:
            raise _failure(manifest, answer.failure)
        if manifest.returns is not None and job.trial != "describe":
            _check_result(manifest, answer.data)
    except SkillcellError as error:
        return job.failure(error.error, **fields)
    summary = shorten(answer.summary or _summary(manifest.name, answer.data), limits.SUMMARY_CHARS)
    next_steps = [shorten(step, limits.SUMMARY_CHARS) for step in answer.next_steps[: limits.NEXT_STEPS]]
    return job.envelope("success", summary, data=answer.data, next_steps=next_steps, **fields)


def printed(run: Run) -> dict[str, str] | None:
    if not (run.stdout or run.stderr):
        return None
    return {"stdout": run.stdout.decode(errors="replace"), "stderr": run.stderr.decode(errors="replace")}


def _limit(manifest: Manifest, code: str, what: str, setting: str) -> SkillcellError:
    return SkillcellError(code, f"{manifest.name} {what}.", f"Give it less to do, or raise limits.{setting}.")


def _check_ending(manifest: Manifest, run: Run) -> None:
    allowed = manifest.limits
    if run.flags & wire.OUT_OF_MEMORY:
        raise _limit(manifest, "out_of_memory", f"used more than its {allowed.memory_mb} MB of memory", "memory_mb")
    if run.flags & wire.OUT_OF_PROCESSES:
        raise _limit(
            manifest, "process_limit", f"tried to run over {allowed.processes} processes or threads", "processes"
        )
    if run.flags & wire.SCRATCH_FULL:
        raise _scratch_full(manifest)
    if run.ending == wire.TIMEOUT and run.flags & wire.UNSTARTED:
        message = f"{manifest.name} took longer than {limits.IMPORT_S} s to import."
        raise SkillcellError("timeout", message, "Do less at import, or preload its packages.")
    if run.ending in (wire.TIMEOUT, SILENT):
        raise _limit(manifest, "timeout", f"was stopped after {allowed.timeout_s:g} s", "timeout_s")
    if run.ending == wire.CPU_SPENT:
        raise _limit(manifest, "cpu_limit", f"used more than its {allowed.cpu_s:g} s of CPU time", "cpu_s")
    if run.ending == wire.OUTPUT_FLOOD:
        raise _limit(manifest, "output_too_large", f"returned more than {allowed.output_mb:g} MB", "output_mb")
    if run.ending == LOST and run.flags & wire.UNSTARTED:
        raise SkillcellError("unavailable", f"{manifest.name} did not run: its cell was lost.", "Try again.")
    if run.ending == LOST:
        raise outcome_unknown(manifest.name, "Its cell was lost")


def _scratch_full(manifest: Manifest) -> SkillcellError:
    what = f"filled its {manifest.limits.scratch} MB or {limits.SCRATCH_INODES} files of scratch space"
    return _limit(manifest, "scratch_full", what, "scratch_mb")


def _parse(manifest: Manifest, run: Run, warnings: list[str]) -> Answer:
    if not run.result:
        code = os.waitstatus_to_exitcode(run.status) if os.WIFEXITED(run.status) else None
        how = f"was killed by signal {run.status & 0x7F}" if code is None else f"exited with code {code}"
        raise SkillcellError("skill_failed", f"{manifest.name} {how} before it returned.", "Tell the skill's author.")
    try:
        try:
            value = from_json(run.result, allow_inf_nan=False)
        except ValueError:
            value = from_json(_mend(run.result, warnings), allow_inf_nan=False)
        return Answer.model_validate(value)
    except ValidationError as error:
        problem = f"{path_text(error.errors()[0]['loc'])}: {error.errors()[0]['msg']}"
    except (ValueError, RecursionError) as error:
        problem = shorten(str(error))
    raise SkillcellError("invalid_result", f"The result of {manifest.name} is not usable: {problem}.", "Fix the skill.")


def _mend(result: bytearray, warnings: list[str]) -> bytes:
    """Python has values that JSON lacks. The call has had its effect, so the rest of its result is kept."""
    text = result.decode(errors="replace")
    if text.encode() != result:
        warnings.append("Text in the result that is not valid Unicode was replaced with U+FFFD.")
    found: list[str] = []
    value = json.loads(text, parse_constant=found.append)
    if found:
        warnings.append(f"{len(found)} NaN or infinite numbers in the result were replaced with null.")
    return json.dumps(value, ensure_ascii=False, allow_nan=False).encode(errors="replace")


def _failure(manifest: Manifest, failure: Failure) -> SkillcellError:
    name, message = manifest.name, shorten(failure.message, limits.SUMMARY_CHARS)
    if failure.stage == "args":
        issues = [
            Issue(path=path_text(one.path), expected=shorten(one.message), received="a value that fails this")
            for one in failure.issues[: limits.ISSUES]
        ]
        problems = "; ".join(f"{issue.path or 'args'}: {issue.expected}" for issue in issues[:5])
        message = f"The arguments do not fit {name}. {problems}."
        return SkillcellError("invalid_args", message, "Correct them and call again.", issues=issues)
    if failure.kind:
        return SkillcellError("skill_failed", message, shorten(failure.hint, limits.SUMMARY_CHARS), kind=failure.kind)
    if failure.stage == "result":
        hint = "Return dicts, lists, text, numbers, booleans, None or a pydantic model."
        return SkillcellError("invalid_result", f"The result of {name} is not JSON: {message}.", hint)
    if failure.errno == errno.ENOSPC:
        return _scratch_full(manifest)
    if failure.type == "MemoryError":
        what = f"asked for more than its {manifest.limits.memory_mb} MB of memory"
        return _limit(manifest, "out_of_memory", what, "memory_mb")
    cause = (
        f"exited with code {message or 0}"
        if failure.type == "SystemExit"
        else f"raised {shorten(failure.type)}: {message}"
    )
    where = f" ({shorten(failure.where)})" if failure.where else ""
    when = " at import" if failure.stage == "import" else ""
    hint = _DENIALS.get(failure.errno or 0, "This is a fault in the skill. Tell its author.")
    return SkillcellError("skill_failed", f"{name}{when} {cause}{where}.", hint)


def _check_result(manifest: Manifest, data: Any) -> None:
    checker = _checker(json.dumps(manifest.returns), manifest.name)
    if not checker.accepts(data):
        issues = checker.issues(data)
        message = f"The result of {manifest.name} breaks its `returns` schema. {'; '.join(map(str, issues[:5]))}."
        raise SkillcellError("invalid_result", message, "This is a fault in the skill. Tell its author.", issues=issues)


@lru_cache(1024)
def _checker(schema: str, name: str) -> Checker:
    return Checker(json.loads(schema), f"{name}'s result")


def _summary(name: str, data: Any) -> str:
    if data is None:
        return f"{name} finished and returned no data."
    if not isinstance(data, dict) or not data:
        return f"{name} returned {_brief(data)}."
    shown = [f"{shorten(key, 40)} = {_brief(data[key])}" for key in list(data)[:6]]
    return f"{name} returned {', '.join(shown)}{f' and {len(data) - 6} more fields' if len(data) > 6 else ''}."


def _brief(value: Any) -> str:
    if isinstance(value, list | dict):
        noun = "item" if isinstance(value, list) else "field"
        return f"{'a list of' if noun == 'item' else 'an object with'} {len(value)} {noun}{'s' * (len(value) != 1)}"
    if isinstance(value, str) and len(value) > 80:
        return f"a text of {len(value)} characters"
    return quote(value)
