"""The outcome of a script: its exit code and what it printed."""

import os

from skillcell.contract import OutputFile, SkillcellError
from skillcell.contract.errors import shorten
from skillcell.contract.manifest import Manifest
from skillcell_worker.cells.cell import LOST, SILENT, CellResult
from skillcell_worker.outcome import endings
from skillcell_worker.outcome.reply import PartialResult, SkillReply
from skillcell_worker.supervisor import wire

_FILES_NAMED = 3
_INCOMPLETE_IMAGE = "The skill's image lacks something that it needs. Tell an admin."
# Phrases in a failed script's output, and the hint that each calls for.
_HINTS = {
    **{os.strerror(number): hint for number, hint in endings.DENIALS.items() if number > 0},
    "Temporary failure in name resolution": endings.NO_NETWORK,
    "Could not resolve host": endings.NO_NETWORK,
    "ModuleNotFoundError": _INCOMPLETE_IMAGE,
    "command not found": _INCOMPLETE_IMAGE,
    "cannot be started": _INCOMPLETE_IMAGE,
}


def read(manifest: Manifest, result: CellResult, files: list[OutputFile], partial: PartialResult) -> SkillReply:
    code = endings.exit_code(result)
    printed = {}
    for stream, raw in (("stdout", result.stdout), ("stderr", result.stderr)):
        printed[stream] = raw.decode(errors="replace")
        if printed[stream].encode() != raw:
            partial.warnings.append(
                f"Bytes of {stream} that are not UTF-8 were replaced. Binary output belongs in a file."
            )
    # A script whose cell was lost has no exit code.
    partial.data = {"exit_code": None if result.ending in (LOST, SILENT) else code, **printed}
    if result.ending != wire.EXITED or code:
        endings.raise_if_stopped(manifest, result)
    elif result.flags & (wire.OUT_OF_MEMORY | wire.OUT_OF_PROCESSES | wire.SCRATCH_FULL):
        partial.warnings.append("The script reached its limit of memory, processes or scratch space, and carried on.")
    if code:
        # Some scripts report their errors on stdout.
        raise _failure(manifest, result, printed["stderr"].strip() or printed["stdout"].strip())
    return SkillReply(data=partial.data, summary=_summary(manifest, files, printed["stdout"].strip()))


def _last_line(output: str) -> str:
    return shorten(output[-1000:].rpartition("\n")[2].strip())


def _failure(manifest: Manifest, result: CellResult, output: str) -> SkillcellError:
    hint = next((hint for phrase, hint in _HINTS.items() if phrase in output[-4000:]), "Read its output in `data`.")
    message = f"The script of {manifest.name} {endings.how_it_ended(result)}"
    message += f": {_last_line(output)}" if output else "."
    return SkillcellError("skill_failed", message, hint, kind="fatal" if hint == _INCOMPLETE_IMAGE else "correctable")


def _summary(manifest: Manifest, files: list[OutputFile], output: str) -> str:
    """It states facts and does not say "succeeded", because some scripts exit with 0 when they fail."""
    summary = f"The script of {manifest.name} exited with code 0"
    if files:
        summary += ", wrote " + ", ".join(shorten(file.path, 60) for file in files[:_FILES_NAMED])
    if len(files) > _FILES_NAMED:
        summary += f" and {len(files) - _FILES_NAMED} more"
    if not output:
        return f"{summary} and printed nothing."
    lines = output.count("\n") + 1
    if lines == 1:
        return f"{summary} and printed this: {_last_line(output)}"
    return f"{summary} and printed {lines} lines, ending with: {_last_line(output)}"
