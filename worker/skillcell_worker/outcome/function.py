"""The outcome of a function: its return value, or why it has none."""

import errno
import json
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from skillcell import limits
from skillcell.contract import Issue, SkillcellError
from skillcell.contract.envelope import parse_answer
from skillcell.contract.errors import path_text, quote, shorten
from skillcell.contract.manifest import Manifest
from skillcell.core.schema.checker import SchemaChecker
from skillcell_worker.cells.cell import CellResult
from skillcell_worker.outcome import endings
from skillcell_worker.outcome.reply import PartialResult, SkillFailure, SkillReply

_FIELDS_SHOWN = 6


def read(manifest: Manifest, result: CellResult, partial: PartialResult, check_schema: bool) -> SkillReply:
    endings.raise_if_stopped(manifest, result)
    reply = partial.reply = _parse(manifest, result, partial.warnings)
    if reply.failure:
        raise _failure(manifest, reply.failure)
    if check_schema and manifest.returns is not None:
        _check_result(manifest, reply.data)
    return reply


def _parse(manifest: Manifest, result: CellResult, warnings: list[str]) -> SkillReply:
    if not result.reply:
        how = endings.how_it_ended(result)
        raise SkillcellError("skill_failed", f"{manifest.name} {how} before it returned.", "Tell the skill's author.")
    try:
        try:
            value = parse_answer(result.reply)
        except ValueError:
            value = parse_answer(_repair(result.reply, warnings))
        return SkillReply.model_validate(value)
    except ValidationError as error:
        problem = f"{path_text(error.errors()[0]['loc'])}: {error.errors()[0]['msg']}"
    except (ValueError, RecursionError) as error:
        problem = shorten(str(error))
    raise SkillcellError("invalid_result", f"The result of {manifest.name} is not usable: {problem}.", "Fix the skill.")


def _repair(result: bytearray, warnings: list[str]) -> bytes:
    """Replace the values that Python has and JSON lacks. The call has had its effect, so the rest is worth keeping."""
    text = result.decode(errors="replace")
    if text.encode() != result:
        warnings.append("Text in the result that is not valid Unicode was replaced with U+FFFD.")
    found: list[str] = []
    value = json.loads(text, parse_constant=found.append)
    if found:
        warnings.append(f"{len(found)} NaN or infinite numbers in the result were replaced with null.")
    return json.dumps(value, ensure_ascii=False, allow_nan=False).encode(errors="replace")


def _failure(manifest: Manifest, failure: SkillFailure) -> SkillcellError:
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
        return endings.scratch_full(manifest)
    if failure.type == "MemoryError":
        what = f"asked for more than its {manifest.limits.memory_mb} MB of memory"
        return endings.past_limit(manifest, "out_of_memory", what, "memory_mb")
    if failure.type == "SystemExit":
        cause = f"exited with code {message or 0}"
    else:
        cause = f"raised {shorten(failure.type)}: {message}"
    where = f" ({shorten(failure.where)})" if failure.where else ""
    when = " at import" if failure.stage == "import" else ""
    hint = endings.DENIALS.get(failure.errno or 0, "This is a fault in the skill. Tell its author.")
    return SkillcellError("skill_failed", f"{name}{when} {cause}{where}.", hint)


def _check_result(manifest: Manifest, data: Any) -> None:
    checker = _checker(json.dumps(manifest.returns), manifest.name)
    if not checker.accepts(data):
        issues = checker.issues(data)
        message = f"The result of {manifest.name} breaks its `returns` schema. {'; '.join(map(str, issues[:5]))}."
        raise SkillcellError("invalid_result", message, "This is a fault in the skill. Tell its author.", issues=issues)


@lru_cache(1024)
def _checker(schema: str, name: str) -> SchemaChecker:
    return SchemaChecker(json.loads(schema), f"{name}'s result")


def summary(name: str, data: Any) -> str:
    """A sentence about a result, for a skill that gave no summary of its own."""
    if data is None:
        return f"{name} finished and returned no data."
    if not isinstance(data, dict) or not data:
        return f"{name} returned {_brief(data)}."
    shown = ", ".join(f"{shorten(key, 40)} = {_brief(data[key])}" for key in list(data)[:_FIELDS_SHOWN])
    if len(data) > _FIELDS_SHOWN:
        shown += f" and {len(data) - _FIELDS_SHOWN} more fields"
    return f"{name} returned {shown}."


def _brief(value: Any) -> str:
    if isinstance(value, list | dict):
        plural = "" if len(value) == 1 else "s"
        if isinstance(value, list):
            return f"a list of {len(value)} item{plural}"
        return f"an object with {len(value)} field{plural}"
    if isinstance(value, str) and len(value) > 80:
        return f"a text of {len(value)} characters"
    return quote(value)
